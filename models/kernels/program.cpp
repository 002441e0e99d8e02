// Cuts each kernel call into tasks for the thread pool.
#include "program.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <stdexcept>
#include <utility>

#include "scalar_math.h"

namespace promptmill {
namespace {

constexpr int kRowsPerTask = kPageTokens;
constexpr int kTasksPerThread = 4;  // enough that threads finish at about the same time
constexpr int kBandRows = 64;       // with fewer rows, a product is bound by reading the weights
constexpr int kColumnsPerTask = 256;

Upcoming weights_from(const Linear& op, int panel, size_t most_bytes) {
  const Panels& panels = op.panels;
  if (panel < 0 || panel >= panels.count) return {};
  return {panels.data + panel * panels.bytes_each, std::min(most_bytes, (panels.count - panel) * panels.bytes_each)};
}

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
    for (float& weight : weights) total += weight = portable_exp(weight - peak);
    for (int entry = 0; entry < entries; ++entry) {
      float share = weights[entry] / total;
      for (int i = head; i < head_end; ++i) op.out[row][i] += share * op.values[row][entry * width + i];
    }
  }
}

}  // namespace

double Cpu::peak_multiply_adds_per_s() {
  constexpr int kTasksEach = 200, kRounds = 50'000;
  std::atomic<int64_t> done{0};
  const auto start = std::chrono::steady_clock::now();
  pool.run(kTasksEach * pool.threads(), [&](int, int) { done += kernels.multiply_at_peak(kRounds); });
  return done / std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

// A thread that has the same band of rows in every kernel finds their activations in its own cache.
int Program::bands(int rows) const { return std::clamp(rows / kBandRows, 1, cpu_.pool.threads()); }

void Program::run(Placement placement, int wanted_rows) {
  for (size_t call = 0; call <= calls_.size(); ++call) {
    if (call == calls_for_every_row_) placement.tokens = wanted_rows;
    if (placement.tokens == 0) return;
    if (call < calls_.size()) calls_[call](placement);
  }
  if (!waiting_.empty()) run_rows(waiting_, placement, kRowsPerTask, [](int) {});
}

template <class Then>
void Program::run_rows(const RowSteps& steps, const Placement& placement, int rows_per_task, Then then) {
  cpu_.pool.run(ceil_div(placement.tokens, rows_per_task), [&](int task, int) {
    const int first = task * rows_per_task, end = std::min(placement.tokens, first + rows_per_task);
    for (const RowStep& step : steps) step(first, end, placement);
    then(first);
  });
}

template <class Body>
void Program::add_rowwise(Body body) {
  waiting_.push_back([body](int first_row, int end_row, const Placement& placement) {
    for (int row = first_row; row < end_row; ++row) body(row, placement);
  });
}

void Program::add_call(std::function<void(const Placement&)> call) {
  if (!waiting_.empty()) {
    calls_.push_back([this, steps = std::exchange(waiting_, {})](const Placement& placement) {
      run_rows(steps, placement, kRowsPerTask, [](int) {});
    });
  }
  calls_.push_back(call);
}

template <class Combine>
void Program::add_elementwise(Rows a, Rows b, Rows out, Combine combine) {
  add_rowwise([=](int row, const Placement&) {
    const float *left = a[row], *right = b[row];
    if (b.width == a.width) {
      std::transform(left, left + a.width, right, out[row], combine);
      return;
    }
    for (int first = 0, run = a.width / b.width; first < a.width; first += run) {
      std::transform(left + first, left + first + run, out[row] + first, [&, y = *right++](float x) { return combine(x, y); });
    }
  });
}

void Program::add(Rows a, Rows b, Rows out) { add_elementwise(a, b, out, std::plus<float>()); }

void Program::multiply(Rows a, Rows b, Rows out) { add_elementwise(a, b, out, std::multiplies<float>()); }

void Program::norm(const Norm& op) {
  add_rowwise([this, op](int row, const Placement&) { cpu_.kernels.norm(op, row); });
}

void Program::rotary(const Rotary& op) {
  add_rowwise([this, op](int row, const Placement& placement) {
    cpu_.kernels.rotary(op, row, (placement.angle_rows ? placement.angle_rows : placement.positions)[row]);
  });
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

void Program::text_attention(const TextAttention& op) {
  add_call([this, op, heads = op.queries.width / op.head_width](const Placement& placement) {
    int longest = 0;
    for (int text = 0; text < placement.run_count; ++text) longest = std::max(longest, placement.runs[text].end_token - placement.runs[text].first_token);
    if (op.bias.data && longest - 1 > op.bias.width / 2) throw std::invalid_argument("the text is longer than its bias");
    for (Cpu::Scratch& scratch : cpu_.scratch) scratch.reserve(text_scratch_floats(op, longest) * sizeof(float));
    cpu_.pool.run(placement.run_count * heads, [&](int task, int thread) {
      cpu_.kernels.attend_text(op, placement.runs[task / heads], task % heads, reinterpret_cast<float*>(cpu_.scratch[thread].lines.data()));
    });
  });
  calls_for_every_row_ = calls_.size();
}

// Both recurrent kernels give a task some columns of all the runs, since a run may need the state of an earlier one.
void Program::convolution(const Convolution& op) {
  add_call([this, op](const Placement& placement) {
    cpu_.pool.run(ceil_div(op.x.width, kColumnsPerTask), [&](int task, int) {
      const int first = task * kColumnsPerTask, end = std::min(op.x.width, first + kColumnsPerTask);
      for (int run = 0; run < placement.run_count; ++run) cpu_.kernels.convolve(op, placement.runs[run], first, end);
    });
  });
  calls_for_every_row_ = calls_.size();
}

void Program::delta_rule(const DeltaRule& op) {
  add_call([this, op](const Placement& placement) {
    const int strips = ceil_div(op.value_width, kStripColumns), strip_floats = op.key_width * kStripColumns;
    cpu_.pool.run(op.steps.width * strips, [&](int task, int) {
      for (int run = 0; run < placement.run_count; ++run) {
        const int next_source = run + 1 < placement.run_count ? placement.runs[run + 1].source : -1;
        Upcoming upcoming;
        if (next_source >= 0) upcoming = {op.states[next_source] + task * strip_floats, strip_floats * sizeof(float)};
        cpu_.kernels.advance_strip(op, placement.runs[run], task / strips, task % strips, upcoming);
      }
    });
  });
  calls_for_every_row_ = calls_.size();
}

void Program::experts(const Experts& op) {
  add_call([this, op, index = linears_.size()](const Placement& placement) {
    const int rows = placement.tokens;
    run_experts(cpu_, op, rows, [&](int thread) { return first_weights(index + 1, rows, thread, kIdleFetchBytes); });
  });
  linears_.push_back({});  // which weights come next is not known until the router has run
}

void Program::linear(const Linear& op) {
  calls_.push_back([this, index = linears_.size(), before = std::exchange(waiting_, {})](const Placement& placement) {
    run_linear(index, before, placement);
  });
  linears_.push_back(op);
}

// A task is one panel for one part of the rows. Too few panels for the threads make more parts.
int Program::parts_of(const Linear& op, int rows) const {
  const int tiles = ceil_div(rows, cpu_.kernels_for(op.panels).tile_rows);
  return std::min(tiles, std::max(bands(rows), ceil_div(kTasksPerThread * cpu_.pool.threads(), op.panels.count)));
}

// Where a thread will begin in one of the products, if that is known. By default it is one panel.
Upcoming Program::first_weights(size_t index, int rows, int thread, size_t most_bytes) const {
  if (index >= linears_.size() || !linears_[index].panels.count) return {};
  const Linear& op = linears_[index];
  const int panel = cpu_.pool.share_begin(parts_of(op, rows) * op.panels.count, thread) % op.panels.count;
  return weights_from(op, panel, most_bytes ? most_bytes : op.panels.bytes_each);
}

void Program::run_linear(size_t index, const RowSteps& before, const Placement& placement) {
  const Linear& op = linears_[index];
  const LinearKernels& kernels = cpu_.kernels_for(op.panels);
  ThreadPool& pool = cpu_.pool;
  const int rows = placement.tokens, tiles = ceil_div(rows, kernels.tile_rows);
  char* staged = cpu_.staged_inputs.reserve(tiles * kernels.staged_tile_bytes(op.x.width));
  run_rows(before, placement, kernels.tile_rows, [&](int first) { kernels.stage_tile(op, rows, first / kernels.tile_rows, staged); });

  const int parts = parts_of(op, rows), tasks = parts * op.panels.count;
  pool.run(tasks, [&](int task, int thread) {
    const int part = task / op.panels.count, panel = task % op.panels.count;
    const int own_begin = pool.share_begin(tasks, thread), own_end = pool.share_begin(tasks, thread + 1);
    Upcoming upcoming = weights_from(op, own_begin <= task && task < own_end ? panel + 1 : panel - 1, op.panels.bytes_each);
    if (task == own_begin) pool.upcoming(thread) = {};
    if (task + 1 == own_end) {
      upcoming = first_weights(index + 1, rows, thread);
      pool.upcoming(thread) = first_weights(index + 1, rows, thread, kIdleFetchBytes);
    }
    kernels.multiply_panel(op, rows, tiles * part / parts, tiles * (part + 1) / parts, panel, staged, upcoming,
                           cpu_.panel_scratch(op.panels, thread));
  });
}

// Every key is stored before any is read, because a token may attend to a page that this same step fills.
void Program::attention(const Attention& op, bool has_window_pages) {
  auto with_own_pages = [has_window_pages](Placement placement) {
    if (has_window_pages) placement.pages = placement.window_pages;
    return placement;
  };
  waiting_.push_back([this, op, with_own_pages](int first, int end, const Placement& placement) {
    for (int head = 0; head < op.kv_heads; ++head) cpu_.kernels.store_keys_values(op, with_own_pages(placement), head, first, end);
  });
  add_call([this, op, with_own_pages](const Placement& placement) { run_attention(op, with_own_pages(placement)); });
  calls_for_every_row_ = calls_.size() - 1;
}

void Program::run_attention(const Attention& op, const Placement& placement) {
  const int tokens = placement.tokens;
  const int longest = *std::max_element(placement.positions, placement.positions + tokens) + 1;
  const int stride = 2 * round_up(op.head_width, kPageTokens) + round_up(longest, kPageTokens);
  const int tile_queries = cpu_.kernels.tile_queries(op);
  for (Cpu::Scratch& scratch : cpu_.scratch) {
    scratch.reserve(size_t(tile_queries) * stride * sizeof(float));
    scratch.last_task = -1;
  }
  // Within a band, tasks go head by head, so the pages of a common prefix stay in the cache from one tile to the next.
  const int tile_tokens = std::max(1, tile_queries / op.queries_per_kv_head);
  const int band_tiles = ceil_div(ceil_div(tokens, tile_tokens), bands(tokens)), band_tasks = op.kv_heads * band_tiles;
  cpu_.pool.run(bands(tokens) * band_tasks, [&](int task, int thread) {
    Cpu::Scratch& scratch = cpu_.scratch[thread];
    const int tile = task % band_tiles, head = task % band_tasks / band_tiles;
    const int first = (task / band_tasks * band_tiles + tile) * tile_tokens;
    if (first >= tokens) return;
    bool follows_previous = tile > 0 && scratch.last_task == task - 1;
    scratch.last_task = task;
    cpu_.kernels.attend(op, placement, head, first, std::min(tokens, first + tile_tokens), follows_previous,
                        reinterpret_cast<float*>(scratch.lines.data()), stride);
  });
}

}  // namespace promptmill
