// Matrix products. Inputs are first staged, a tile of rows at a time, and then each panel of weights meets every tile.
// One pass of a tile computes two vectors of outputs for each row, one from each half of the panel.
#pragma once

#include "grouped.h"
#include "rotated.h"
#ifdef ISA_amx
#include "rotated_matrices.h"
#endif

namespace promptmill {
namespace {

template <class Layout>
void stage_tile(const Linear& op, int rows, int tile, char* staged) {
  const int first_row = tile * Layout::kTileRows;
  staged += tile * Layout::staged_tile_bytes(op.x.width);
  for (int row = first_row; row < smaller(first_row + Layout::kTileRows, rows); ++row) {
    Layout::stage(op.x[op.x_rows ? op.x_rows[row] : row], op.x.width, row - first_row, staged);
  }
}

// finish_tile's usual case in an encoder, in one pass: a bias, no gate, and no ragged edge.
template <Activation Kind>
INLINE void finish_whole_tile(const Linear& op, int first_row, int rows, int first, Floats (*sums)[2]) {
  const Floats bias[] = {load<Floats>(op.bias + first), load<Floats>(op.bias + first + kHalfPanel)};
  const Rows out = op.out, residual = op.residual;
  for (int row = 0; row < rows; ++row) {
    UNROLLED for (int half = 0; half < 2; ++half) {
      Floats outputs = activated(sums[row][half] + bias[half], Kind);
      if (residual.data) outputs += load<Floats>(residual[first_row + row] + first + half * kHalfPanel);
      store(out[first_row + row] + first + half * kHalfPanel, outputs);
    }
  }
}

// Likewise in a language model: a SiLU gate, no residual, and no ragged edge.
INLINE void finish_gated_tile(const Linear& op, int first_row, int rows, int first, Floats (*sums)[2]) {
  const Rows out = op.out;
  for (int row = 0; row < rows; ++row) store(out[first_row + row] + first, activated(sums[row][0], Activation::silu) * sums[row][1]);
}

// Applies the bias, activation, gate and residual to a tile's sums.
void finish_tile(const Linear& op, int first_row, int rows, int panel, int column, Floats (*sums)[2]) {
  if (op.bias && !op.gated && (panel + 1) * kPanelOutputs <= op.out.width) {
    const int first = panel * kPanelOutputs + column;
    if (op.activation == Activation::identity) return finish_whole_tile<Activation::identity>(op, first_row, rows, first, sums);
    if (op.activation == Activation::rough_gelu) return finish_whole_tile<Activation::rough_gelu>(op, first_row, rows, first, sums);
  }
  for (int half = 0; op.bias && half < 2; ++half) {
    const Floats bias = load<Floats>(op.bias + panel * kPanelOutputs + half * kHalfPanel + column);
    for (int row = 0; row < rows; ++row) sums[row][half] += bias;
  }
  const Activation activation = op.activation;
  if (op.gated && activation == Activation::silu && !op.residual.data && (panel + 1) * kHalfPanel <= op.out.width) {
    return finish_gated_tile(op, first_row, rows, panel * kHalfPanel + column, sums);
  }
  if (op.gated) {
    for (int row = 0; row < rows; ++row) sums[row][0] = activated(sums[row][0], activation) * sums[row][1];
  } else if (activation != Activation::identity) {
    for (int row = 0; row < rows; ++row) {
      for (Floats& sum : sums[row]) sum = activated(sum, activation);
    }
  }
  const Rows out = op.out, residual = op.residual;  // copies cannot alias the outputs, so they stay in registers
  for (int half = 0, halves = op.gated ? 1 : 2; half < halves; ++half) {
    const int first = (panel * halves + half) * kHalfPanel + column, available = out.width - first;
    for (int row = 0; row < rows; ++row) {
      Floats outputs = sums[row][half];
      if (residual.data) outputs += load_some(residual[first_row + row] + first, available);
      store_some(out[first_row + row] + first, available, outputs);
    }
  }
}

// A tile's outputs lie far apart, so the CPU does not fetch their lines ahead by itself.
INLINE void fetch_outputs(const Linear& op, int first_row, int rows, int panel) {
  for (int half = 0, halves = op.gated ? 1 : 2; half < halves; ++half) {
    const int first = (panel * halves + half) * kHalfPanel;
    if (op.bias) __builtin_prefetch(op.bias + panel * kPanelOutputs + half * kHalfPanel);
    for (int row = first_row; row < first_row + rows; ++row) {
      __builtin_prefetch(op.out[row] + first, 1, 3);
      if (op.residual.data) __builtin_prefetch(op.residual[row] + first, 0, 3);
    }
  }
}

template <class Layout, int R = Layout::kMostVectorRows>
void multiply_tile(int rows, const char* panel, int column, int width, const char* tile, WeightPrefetch& shared_prefetch,
                   Floats (*out)[2]) {
#ifdef ISA_amx
  if constexpr (R == Layout::kMostVectorRows && R < Layout::kTileRows) {  // int4 has been unpacked by now
    if (rows > R) return multiply_matrices(rows, panel, width, tile, shared_prefetch, out);
  }
#endif
  if constexpr (R > 1) {
    if (rows < R) return multiply_tile<Layout, R - 1>(rows, panel, column, width, tile, shared_prefetch, out);
  }
  WeightPrefetch prefetch = shared_prefetch;
  Layout::template multiply<R>(panel, column, width, tile, prefetch, out);
  shared_prefetch = prefetch;
}

template <class Layout>
void multiply_tiles(const Linear& op, int rows, int first_tile, int end_tile, int panel, const char* staged, const char* weights,
                    WeightPrefetch prefetch) {
  const int width = op.x.width;
  const size_t tile_bytes = Layout::staged_tile_bytes(width);
  for (int tile = first_tile; tile < end_tile; ++tile) {
    const int first_row = tile * Layout::kTileRows, tile_rows = smaller(Layout::kTileRows, rows - first_row);
    fetch_outputs(op, first_row, tile_rows, panel);
    for (int column = 0; column < kHalfPanel; column += kLanes) {
      Floats sums[Layout::kTileRows][2];
      multiply_tile<Layout>(tile_rows, weights, column, width, staged + tile * tile_bytes, prefetch, sums);
      finish_tile(op, first_row, tile_rows, panel, column, sums);
    }
  }
}

template <class Layout>
void multiply_panel(const Linear& op, int rows, int first_tile, int end_tile, int panel, const char* staged, Upcoming upcoming, char*) {
  const char* weights = op.panels.data + panel * op.panels.bytes_each;
  const WeightPrefetch prefetch({weights, op.panels.bytes_each}, upcoming, ceil_div(op.x.width, kGroupInputs), end_tile - first_tile);
  multiply_tiles<Layout>(op, rows, first_tile, end_tile, panel, staged, weights, prefetch);
}

// A few rows unpack the weights as they meet them. For more, that is done once.
void multiply_int4_panel(const Linear& op, int rows, int first_tile, int end_tile, int panel, const char* staged, Upcoming upcoming,
                         char* scratch) {
  if (rows <= Int4::kMostVectorRows) return multiply_panel<Int4>(op, rows, first_tile, end_tile, panel, staged, upcoming, scratch);
  const char* weights = op.panels.data + panel * op.panels.bytes_each;
  WeightPrefetch prefetch({weights, op.panels.bytes_each}, upcoming, ceil_div(op.x.width, kGroupInputs), 1 + end_tile - first_tile);
  unpack_panel(weights, op.x.width, prefetch, scratch);
  multiply_tiles<Int8>(op, rows, first_tile, end_tile, panel, staged, scratch, prefetch);
}

template <class Layout>
constexpr LinearKernels linear_kernels(decltype(LinearKernels::multiply_panel) multiply = multiply_panel<Layout>) {
  return {Layout::kTileRows, Layout::staged_tile_bytes, stage_tile<Layout>, multiply};
}

}  // namespace
}  // namespace promptmill
