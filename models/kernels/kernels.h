// The arguments of every kernel, and the table through which one instruction set offers them.
//
// Reproducibility rule: each output element is summed in one fixed order. That order never depends on
// how many rows there are, which tile a row falls in, which thread runs it, or the instruction set. Floats meet only in
// the operations that IEEE 754 defines to the bit, and never in a function of the system's library.
#pragma once

#include <cstddef>
#include <cstdint>

#include "prefetch.h"

namespace promptmill {

constexpr int kGroupInputs = 32;   // inputs whose weights are stored together
constexpr int kPanelOutputs = 32;  // outputs whose weights are stored together
constexpr int kHalfPanel = kPanelOutputs / 2;
constexpr int kPageTokens = 16;    // positions in one KV page
constexpr int kLogitBlock = 64;    // logits that the sampler summarises with one number
constexpr int kRotatedHead = 64;   // channels of a head whose keys take one byte each
constexpr int kStripColumns = 64;  // columns of a delta rule's state that are stored, and advanced, together
constexpr int kTextPadding = 32;   // to which attention within a text pads its tokens and a head's channels

using Half = uint16_t;  // IEEE binary16

static inline int ceil_div(int value, int unit) { return (value + unit - 1) / unit; }
static inline int round_up(int value, int unit) { return ceil_div(value, unit) * unit; }
static inline int smaller(int a, int b) { return a < b ? a : b; }
static inline int larger(int a, int b) { return a > b ? a : b; }

// A float32 matrix with one row for each token. A stride of 0 repeats one row.
struct Rows {
  float* data = nullptr;
  ptrdiff_t stride = 0;
  int width = 0;

  __attribute__((always_inline)) float* operator[](int row) const { return data + row * stride; }
};

enum class Activation { identity, silu, gelu, gelu_tanh, relu, sigmoid, tanh, rough_gelu };

enum class Format { int8, int4, q8, q4, bf16, count };

// A packed matrix. models/ops/packing.py writes it.
struct Panels {
  const char* data;
  size_t bytes_each;
  int count;
  Format format;
};

// out = activation(x W' + bias) + residual. When gated, the first half of each panel is activated and
// multiplies the second half.
struct Linear {
  Rows x, out, residual;
  Panels panels;
  const float* bias;  // in panel order, or null
  Activation activation;
  bool gated;
  const int32_t* x_rows = nullptr;  // which row of x each row of the product reads, if not its own
};

struct LinearKernels {
  int tile_rows;
  size_t (*staged_tile_bytes)(int width);
  void (*stage_tile)(const Linear&, int rows, int tile, char* staged);
  // Fetches the upcoming weights while it multiplies. `scratch` holds twice a panel's bytes.
  void (*multiply_panel)(const Linear&, int rows, int first_tile, int end_tile, int panel, const char* staged, Upcoming, char* scratch);
};

// Normalises each run of `span` columns: RMS norm, or layer norm when `centered`.
struct Norm {
  Rows x, out;
  const float *gain, *bias;
  int span;
  float epsilon;
  bool centered;
};

// Rotates the first channels of each head. A row of `angles` holds one position's cosines, then its sines.
struct Rotary {
  Rows x, out, angles;
  int head_width;
};

// Chooses each row's experts by the router's logits, and gives each a share of the result.
struct Routing {
  Rows logits;
  int chosen;
  bool sigmoid;     // an expert's score is the sigmoid of its logit, and not its softmax
  bool normalised;  // the chosen scores are divided by their sum plus `epsilon`
  float epsilon;
  const float* bias;    // added to the scores only to rank them, or null
  const float* scales;  // multiply the shares, or null
};

// Consecutive tokens of one sequence. They go on from the state in slot `source`, or from nothing if that is
// negative, and leave theirs in `target`. A run may start from the target of an earlier one in the same step.
struct Run {
  int32_t first_token, end_token, source, target;
};

// Where each token of a step is. Token t is at positions[t], and its sequence's pages begin at pages[tables[t]].
struct Placement {
  const int32_t *positions, *tables, *pages;
  int tokens;
  const int32_t* window_pages = nullptr;  // like `pages`, for the layers that keep only a window
  const int32_t* angle_rows = nullptr;    // each token's row of rotary angles
  const Run* runs = nullptr;
  int run_count = 0;
};

struct Attention {
  Rows queries, keys, values, out;
  char* cache;            // this layer's part of page 0
  ptrdiff_t page_stride;  // in bytes
  int head_width, kv_heads, queries_per_kv_head;
  int window;  // positions that a token sees, its own included; 0 for all
  float scale;
  int level_bytes;  // 1 or 2. Keys of one byte are rotated, and kRotatedHead wide.
};

// What a KV head takes of a page. isa/kv_cache.h has the layout.
static inline int head_page_bytes(const Attention& op) {
  return kPageTokens * (round_up(op.head_width, kPageTokens) * 2 * op.level_bytes + 2 * int(sizeof(float)));
}

// Attention among the tokens of each text, which is one of the placement's runs. Nothing is cached.
struct TextAttention {
  Rows queries, keys, values, out;
  Rows bias;  // optional, a row for each head: the middle entry + query's position - key's position is added to a score
  int head_width;
  int before, after;  // how many positions a token sees on each side
  float scale;
};

static inline size_t text_scratch_floats(const TextAttention& op, int tokens) {
  return size_t(round_up(tokens, kTextPadding) + kTextPadding) * 2 * (round_up(op.head_width, kTextPadding) + kTextPadding);
}

// A causal convolution of each column by itself. A state is the last taps - 1 rows of x, oldest first.
struct Convolution {
  Rows x, out, states;
  Rows weights;  // a row for each tap, oldest first
  int taps;
  Activation activation;
};

// The gated delta rule. For each token a value head's state S decays, is corrected so that S' key comes closer to the
// value, and gives S' query. A state is [value head][strip][key channel][column of the strip].
struct DeltaRule {
  Rows queries, keys, values, out, states;
  Rows strengths;      // a logit for each value head: how much of the error is corrected
  Rows steps;          // likewise: the decay is exp(-rate * softplus(step))
  const float* rates;
  int key_width, value_width;
};

struct Kernels {
  const char* name;
  LinearKernels linear[int(Format::count)];
  void (*norm)(const Norm&, int row);
  void (*rotary)(const Rotary&, int row, int angle_row);
  void (*activate)(const float* x, float* out, int width, Activation);
  void (*store_keys_values)(const Attention&, const Placement&, int kv_head, int first_token, int end_token);
  int (*tile_queries)(const Attention&);  // that share one pass over a page
  // `scratch` holds tile_queries rows of `scratch_stride` floats: two padded heads, and a score for each position.
  void (*attend)(const Attention&, const Placement&, int kv_head, int first_token, int end_token, bool follows_previous,
                 float* scratch, int scratch_stride);
  void (*attend_text)(const TextAttention&, const Run& text, int head, float* scratch);
  // `scratch` holds two floats for each expert.
  void (*route)(const Routing&, int row, float* scratch, int32_t* experts, float* shares);
  void (*convolve)(const Convolution&, const Run&, int first_column, int end_column);
  void (*advance_strip)(const DeltaRule&, const Run&, int value_head, int strip, Upcoming);
  // Sets to minus infinity each logit whose bit in `allowed` is 0.
  void (*mask_logits)(float* logits, int count, const uint32_t* allowed);
  void (*block_maxima)(const float* logits, int count, float* maxima);
  // For each block, the sum of exp((logit - peak) * sharpness) over its logits above `floor`.
  void (*block_masses)(const float* logits, int count, float peak, float sharpness, float floor, float* masses);
  int64_t (*multiply_at_peak)(int rounds);
};

}  // namespace promptmill
