// Matrix products. Inputs are first staged as [tile][group][row], then each panel of weights meets every tile.
// One pass of a tile computes two vectors of outputs for each row, one from each half of the panel.
#pragma once

#include "vector_math.h"

namespace promptmill {
namespace {

constexpr int kGroupVectors = kGroupInputs / kLanes;
constexpr int kPassesPerTile = kHalfPanel / kLanes;
constexpr int kStreamAheadBytes = 4096;

// AMD's AVX-512 cores stream best through the non-temporal hint, which halves the speed of Intel's.
INLINE bool streams_past_caches() {
#ifdef ISA_avx512_vnni
  return __builtin_cpu_is("amd");
#else
  return false;
#endif
}

// Spreads the fetching of weights evenly over the passes through a panel's groups.
class WeightPrefetch {
 public:
  WeightPrefetch(Upcoming panel, Upcoming following, int groups, int tiles)
      : weights_(following), lines_per_group_(ceil_div(panel.lines(), groups * tiles * kPassesPerTile)) {
    // One tile runs at the speed of memory, and so the order of the fetches matters.
    if (tiles > 1) return;
    if (streams_past_caches()) {
      order_ = Order::kShortLead;
      weights_ = panel;
      weights_.next += kStreamAheadBytes;
      if (following.next == panel.end) weights_.end += kStreamAheadBytes;
    } else {
      order_ = Order::kQuartersSideBySide;
      quarter_bytes_ = ceil_div(following.lines(), 4) * kCacheLineBytes;
      weights_.end = weights_.next + quarter_bytes_;
      lines_per_group_ = larger(1, lines_per_group_ / 4);
    }
  }

  INLINE void advance() {
    if (order_ == Order::kNextPanel) return weights_.fetch(lines_per_group_);
    if (order_ == Order::kShortLead) return weights_.fetch<true>(lines_per_group_);
    for (int line = 0; line < lines_per_group_ && !weights_.empty(); ++line, weights_.next += kCacheLineBytes) {
      UNROLLED for (int quarter = 0; quarter < 4; ++quarter) __builtin_prefetch(weights_.next + quarter * quarter_bytes_);
    }
  }

 private:
  enum class Order { kNextPanel, kShortLead, kQuartersSideBySide };

  Upcoming weights_;
  int lines_per_group_, quarter_bytes_ = 0;
  Order order_ = Order::kNextPanel;
};

struct Int8 {
  static constexpr int kTileRows = kInt8TileRows;
  static constexpr int kQuads = kGroupInputs / 4;

  struct Weights {
    uint8_t values[kQuads][kPanelOutputs][4];
    Half scales[kPanelOutputs];
  };

  struct Inputs {
    int8_t values[kQuads][4];
    float scale;
    // The integer sums begin here, which cancels the weights' offset and makes a sum read as the float
    // kRounder + sum. That saves a conversion in the innermost loop.
    int32_t start;
  };

  static INLINE float scale_of(const Floats (&x)[kGroupVectors]) {
    Floats peak = splat(1e-20f);
    if constexpr (!kShortSums) {
      UNROLLED for (Floats part : x) peak = maximum(magnitude(part), peak);
      return lane_maximum(peak)[0] * (1 / 127.0f);
    }
    // Of the four inputs whose products share 16 bits, those of one sign may add up to 128, as weights reach 255.
    // Rounding can add 2. This raises the KL from fp32 by a quarter, and speeds the products up 1.5 times.
    auto over_four = [](Floats each) {
      Floats pairs = each + swap_lanes<1>(each);
      return pairs + swap_lanes<4>(pairs);
    };
    UNROLLED for (Floats part : x) peak = maximum(0.5f * (over_four(magnitude(part)) + magnitude(over_four(part))), peak);
    return lane_maximum(peak)[0] * (1 / 126.0f);
  }

  static INLINE void stage(const Floats (&x)[kGroupVectors], Inputs& staged) {
    float scale = scale_of(x);
    Floats inverse = splat(1 / scale);
    Ints total = {};
    UNROLLED for (int part = 0; part < kGroupVectors; ++part) {
      Ints levels = (Ints)multiply_add(x[part], inverse, splat(kRounder)) - kRounderBits;
      store(staged.values[part * kLanes / 4], low_bytes(levels));
      total += levels;
    }
    staged.scale = scale;
    staged.start = kRounderBits - (kDotsOffsetWeights ? 128 * lane_sum(total)[0] : 0);
  }

  template <int R>
  static INLINE void accumulate(const Weights& weights, int column, const Inputs* inputs, Floats (&sums)[R][2]) {
    Ints dots[R][2];
    UNROLLED for (int row = 0; row < R; ++row) dots[row][0] = dots[row][1] = splat(inputs[row].start);
    UNROLLED for (int quad = 0; quad < kQuads; quad += kDotQuads) {
      constexpr int32_t kOffset = kDotsOffsetWeights ? 0 : int32_t(0x80808080);
      Quads first, second, levels;
      UNROLLED for (int i = 0; i < kDotQuads; ++i) {
        first[i] = load<Ints>(weights.values[quad + i][column]) ^ kOffset;
        second[i] = load<Ints>(weights.values[quad + i][column + kHalfPanel]) ^ kOffset;
      }
      UNROLLED for (int row = 0; row < R; ++row) {
        UNROLLED for (int i = 0; i < kDotQuads; ++i) levels[i] = splat(load<int32_t>(inputs[row].values[quad + i]));
        dots[row][0] = dot_quads(dots[row][0], first, levels);
        dots[row][1] = dot_quads(dots[row][1], second, levels);
      }
    }
    UNROLLED for (int half = 0; half < 2; ++half) {
      Floats scales = widen(load<Halfs>(weights.scales + column + half * kHalfPanel));
      Floats rounder_share = scales * -kRounder;  // exact, as a scale has 11 significant bits
      UNROLLED for (int row = 0; row < R; ++row) {
#ifdef ISA_plain
        Floats scaled = ((Floats)dots[row][half] - kRounder) * scales;  // no fused multiply-add to keep it exact
#else
        Floats scaled = multiply_add((Floats)dots[row][half], scales, rounder_share);
#endif
        sums[row][half] = multiply_add(scaled, splat(inputs[row].scale), sums[row][half]);
      }
    }
  }
};

struct Bf16 {
  static constexpr int kTileRows = kBf16TileRows;

  struct Weights {
    uint32_t pairs[kGroupInputs][kHalfPanel];  // output j in the low 16 bits, output j + kHalfPanel in the high
  };

  struct Inputs {
    float values[kGroupInputs];
  };

  static INLINE void stage(const Floats (&x)[kGroupVectors], Inputs& staged) { memcpy(staged.values, x, sizeof x); }

  template <int R>
  static INLINE void accumulate(const Weights& weights, int column, const Inputs* inputs, Floats (&sums)[R][2]) {
    _Pragma("GCC unroll 2") for (int input = 0; input < kGroupInputs; ++input) {
      Words pairs = load<Words>(weights.pairs[input] + column);
      Floats first = (Floats)(pairs << 16), second = (Floats)(pairs & 0xffff0000);
      UNROLLED for (int row = 0; row < R; ++row) {
        Floats x = splat(inputs[row].values[input]);
        sums[row][0] = multiply_add(first, x, sums[row][0]);
        sums[row][1] = multiply_add(second, x, sums[row][1]);
      }
    }
  }
};

template <class Layout>
void stage_tile(const Linear& op, int rows, int tile, char* staged) {
  int groups = ceil_div(op.x.width, kGroupInputs), first_row = tile * Layout::kTileRows;
  auto* inputs = reinterpret_cast<typename Layout::Inputs*>(staged) + size_t(first_row) * groups;
  for (int row = 0; row < smaller(Layout::kTileRows, rows - first_row); ++row) {
    const float* source = op.x[op.x_rows ? op.x_rows[first_row + row] : first_row + row];
    for (int group = 0; group < groups; ++group) {
      Floats x[kGroupVectors];
      UNROLLED for (int part = 0; part < kGroupVectors; ++part) {
        int column = group * kGroupInputs + part * kLanes;
        x[part] = load_some(source + column, op.x.width - column);
      }
      Layout::stage(x, inputs[group * Layout::kTileRows + row]);
    }
  }
}

INLINE void write_outputs(const Linear& op, int row, int column, Floats outputs) {
  int available = op.out.width - column;
  if (op.residual.data) outputs += load_some(op.residual[row] + column, available);
  store_some(op.out[row] + column, available, outputs);
}

// Applies the bias, activation, gate and residual to a tile's sums.
void finish_tile(const Linear& shared, int first_row, int rows, int panel, int column, const Floats (*sums)[2]) {
  const Linear op = shared;  // a private copy cannot alias the outputs, so its fields stay in registers
  int first_column = panel * kPanelOutputs + column;
  for (int row = 0; row < rows; ++row) {
    Floats first = sums[row][0], second = sums[row][1];
    if (op.bias) {
      first += load<Floats>(op.bias + first_column);
      second += load<Floats>(op.bias + first_column + kHalfPanel);
    }
    if (op.gated) {
      write_outputs(op, first_row + row, panel * kHalfPanel + column, activated(first, op.activation) * second);
    } else {
      write_outputs(op, first_row + row, first_column, activated(first, op.activation));
      write_outputs(op, first_row + row, first_column + kHalfPanel, activated(second, op.activation));
    }
  }
}

template <class Layout, int R = Layout::kTileRows>
void multiply_tile(int rows, const typename Layout::Weights* weights, int column, const typename Layout::Inputs* inputs,
                   int groups, WeightPrefetch& shared_prefetch, Floats (*out)[2]) {
  if constexpr (R > 1) {
    if (rows < R) return multiply_tile<Layout, R - 1>(rows, weights, column, inputs, groups, shared_prefetch, out);
  }
  WeightPrefetch prefetch = shared_prefetch;
  Floats sums[R][2];
  UNROLLED for (int row = 0; row < R; ++row) sums[row][0] = sums[row][1] = Floats{};
  for (int group = 0; group < groups; ++group) {
    prefetch.advance();
    Layout::template accumulate<R>(weights[group], column, inputs + group * Layout::kTileRows, sums);
  }
  UNROLLED for (int row = 0; row < R; ++row) out[row][0] = sums[row][0], out[row][1] = sums[row][1];
  shared_prefetch = prefetch;
}

template <class Layout>
void multiply_panel(const Linear& op, int rows, int first_tile, int end_tile, int panel, const char* staged,
                    Upcoming upcoming) {
  int groups = ceil_div(op.x.width, kGroupInputs);
  auto* weights = reinterpret_cast<const typename Layout::Weights*>(op.panels.data + panel * op.panels.bytes_each);
  WeightPrefetch prefetch({weights, op.panels.bytes_each}, upcoming, groups, end_tile - first_tile);
  for (int tile = first_tile; tile < end_tile; ++tile) {
    int first_row = tile * Layout::kTileRows, tile_rows = smaller(Layout::kTileRows, rows - first_row);
    auto* inputs = reinterpret_cast<const typename Layout::Inputs*>(staged) + size_t(first_row) * groups;
    for (int column = 0; column < kHalfPanel; column += kLanes) {
      Floats sums[Layout::kTileRows][2];
      multiply_tile<Layout>(tile_rows, weights, column, inputs, groups, prefetch, sums);
      finish_tile(op, first_row, tile_rows, panel, column, sums);
    }
  }
}

template <class Layout>
constexpr LinearKernels linear_kernels() {
  return {Layout::kTileRows, sizeof(typename Layout::Inputs), stage_tile<Layout>, multiply_panel<Layout>};
}

}  // namespace
}  // namespace promptmill
