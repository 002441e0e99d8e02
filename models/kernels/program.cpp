// Cuts each kernel call into tasks for the thread pool.
#include "program.h"

#include <algorithm>
#include <cmath>

namespace promptmill {
namespace {

constexpr int kRowsPerTask = 8;
constexpr int kTasksPerThread = 4;  // enough that threads finish at about the same time

void attend_densely(const DenseAttention& op, int row, std::vector<float>& weights) {
  const int width = op.queries.width, entries = op.visible[row];
  weights.resize(entries);
  std::fill_n(op.out[row], width, 0.0f);
  for (int head = 0; head < width; head += op.head_width) {
    const int head_end = head + op.head_width;
    for (int entry = 0; entry < entries; ++entry) {
      float dot = 0;
      for (int i = head; i < head_end; ++i) dot += op.queries[row][i] * op.keys[row][entry * width + i];
      weights[entry] = dot / std::sqrt(float(op.head_width));
    }
    float peak = *std::max_element(weights.begin(), weights.end()), total = 0;
    for (float& weight : weights) total += weight = std::exp(weight - peak);
    for (int entry = 0; entry < entries; ++entry) {
      float share = weights[entry] / total;
      for (int i = head; i < head_end; ++i) op.out[row][i] += share * op.values[row][entry * width + i];
    }
  }
}

}  // namespace

void Program::run(const Placement& placement) {
  if (placement.tokens == 0) return;
  for (const auto& call : calls_) call(placement);
}

template <class Body>
void Program::add_rowwise(Body body) {
  calls_.push_back([this, body](const Placement& placement) {
    cpu_.pool.run(ceil_div(placement.tokens, kRowsPerTask), [&](int task, int) {
      int end = std::min(placement.tokens, (task + 1) * kRowsPerTask);
      for (int row = task * kRowsPerTask; row < end; ++row) body(row, placement);
    });
  });
}

template <class Combine>
void Program::add_elementwise(Rows a, Rows b, Rows out, Combine combine) {
  add_rowwise([=](int row, const Placement&) {
    const float *left = a[row], *right = b[row];
    if (b.width == a.width) {
      std::transform(left, left + a.width, right, out[row], combine);
    } else {
      std::transform(left, left + a.width, out[row], [&, y = *right](float x) { return combine(x, y); });
    }
  });
}

void Program::add(Rows a, Rows b, Rows out) { add_elementwise(a, b, out, std::plus<float>()); }

void Program::multiply(Rows a, Rows b, Rows out) { add_elementwise(a, b, out, std::multiplies<float>()); }

void Program::norm(const Norm& op) {
  add_rowwise([this, op](int row, const Placement&) { cpu_.kernels.norm(op, row); });
}

void Program::rotary(const Rotary& op) {
  add_rowwise([this, op](int row, const Placement& placement) { cpu_.kernels.rotary(op, row, placement.positions[row]); });
}

void Program::activate(Rows x, Rows out, Activation activation) {
  add_rowwise([this, x, out, activation](int row, const Placement&) { cpu_.kernels.activate(x[row], out[row], x.width, activation); });
}

void Program::dense_attention(const DenseAttention& op) {
  add_rowwise([op](int row, const Placement&) {
    thread_local std::vector<float> weights;
    attend_densely(op, row, weights);
  });
}

void Program::linear(const Linear& op, bool int8) {
  const LinearKernels* kernels = int8 ? &cpu_.kernels.int8 : &cpu_.kernels.bf16;
  calls_.push_back([this, kernels, index = linears_.size()](const Placement& placement) {
    run_linear(index, *kernels, placement.tokens);
  });
  linears_.push_back(op);
}

void Program::run_linear(size_t index, const LinearKernels& kernels, int rows) {
  const Linear& op = linears_[index];
  ThreadPool& pool = cpu_.pool;
  const int tiles = ceil_div(rows, kernels.tile_rows);
  char* staged = cpu_.staged_inputs.reserve(size_t(tiles) * kernels.tile_rows * ceil_div(op.x.width, kGroupInputs) *
                                            kernels.staged_group_bytes);
  pool.run(tiles, [&](int tile, int) { kernels.stage_tile(op, rows, tile, staged); });

  // A task is one panel. Only when there are too few panels for the threads are the rows divided as well.
  const int parts = std::min(tiles, ceil_div(kTasksPerThread * pool.threads(), op.panels));
  const int tasks = op.panels * parts;
  auto panel_of = [](const Linear& linear, int panel) {
    return panel < linear.panels ? Upcoming{linear.weights + panel * linear.panel_bytes, linear.panel_bytes} : Upcoming{};
  };
  auto upcoming_after = [&](int task, int thread) {
    if (task + 1 != pool.share_begin(tasks, thread + 1)) return panel_of(op, (task + 1) / parts);
    if (index + 1 == linears_.size()) return Upcoming{};
    const Linear& next = linears_[index + 1];
    return panel_of(next, pool.share_begin(next.panels, thread));
  };
  pool.run(tasks, [&](int task, int thread) {
    int part = task % parts;
    kernels.multiply_panel(op, rows, tiles * part / parts, tiles * (part + 1) / parts, task / parts, staged,
                           upcoming_after(task, thread));
  });
}

void Program::attention(const Attention& op) {
  calls_.push_back([this, op](const Placement& placement) { run_attention(op, placement); });
}

void Program::run_attention(const Attention& op, const Placement& placement) {
  const int tokens = placement.tokens;
  // Every key is stored before any is read, because a token may attend to a page that this same step fills.
  const int stores = ceil_div(tokens, kPageTokens);
  cpu_.pool.run(op.kv_heads * stores, [&](int task, int) {
    int first = task % stores * kPageTokens;
    cpu_.kernels.store_keys_values(op, placement, task / stores, first, std::min(tokens, first + kPageTokens));
  });

  const int longest = *std::max_element(placement.positions, placement.positions + tokens) + 1;
  const int stride = 2 * round_up(op.head_width, kPageTokens) + round_up(longest, kPageTokens);
  for (Cpu::Scratch& scratch : cpu_.scratch) {
    scratch.reserve(size_t(kTileQueries) * stride * sizeof(float));
    scratch.last_task = -1;
  }
  // Tasks go head by head, so the pages of a common prefix stay in the cache from one tile to the next.
  const int tile_tokens = std::max(1, kTileQueries / op.queries_per_kv_head), tiles = ceil_div(tokens, tile_tokens);
  cpu_.pool.run(op.kv_heads * tiles, [&](int task, int thread) {
    Cpu::Scratch& scratch = cpu_.scratch[thread];
    int first = task % tiles * tile_tokens;
    bool follows_previous = first > 0 && scratch.last_task == task - 1;
    scratch.last_task = task;
    cpu_.kernels.attend(op, placement, task / tiles, first, std::min(tokens, first + tile_tokens), follows_previous,
                        reinterpret_cast<float*>(scratch.lines.data()), stride);
  });
}

}  // namespace promptmill
