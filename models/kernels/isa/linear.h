// Matrix products. Inputs are first staged as [tile][group][row], then each panel of weights meets every tile.
// One pass of a tile computes two vectors of outputs for each row, one from each half of the panel.
#pragma once

#include "formats.h"

namespace promptmill {
namespace {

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
