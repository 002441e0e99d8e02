// The products of rotated.h on the matrix unit, with the same results.
#pragma once

#include "amx.h"
#include "rotated.h"

namespace promptmill {
namespace {

// Registers 0 to 3 are the sums, 4 and 5 the inputs, and 6 and 7 the halves of the panel.
template <bool BothHalves>
INLINE void dot_matrices(const Stretch& stretch, const GroupWeights* weights, int groups, WeightPrefetch& prefetch, Ints (*dots)[2]) {
  zero_four_sums();
  for (int group = 0; group < groups; group += kRunInputs / kGroupInputs) {
    stream_matrix<4>(stretch.inputs(group, 0, 0));
    load_matrix<6>(weights[group][0][0], sizeof weights[0][0]);
    _tile_dpbsud(0, 4, 6);
    load_matrix<7>(weights[group][0][kHalfPanel], sizeof weights[0][0]);
    _tile_dpbsud(1, 4, 7);
    prefetch.advance();
    if constexpr (BothHalves) {
      stream_matrix<5>(stretch.inputs(group, 0, kMatrixRows));
      _tile_dpbsud(2, 5, 6);
      _tile_dpbsud(3, 5, 7);
    }
    prefetch.advance();
  }
  _tile_stored(0, &dots[0][0], sizeof dots[0]);
  _tile_stored(1, &dots[0][1], sizeof dots[0]);
  if constexpr (BothHalves) {
    _tile_stored(2, &dots[kMatrixRows][0], sizeof dots[0]);
    _tile_stored(3, &dots[kMatrixRows][1], sizeof dots[0]);
  }
}

void multiply_matrices(int rows, const char* panel, int width, const char* tile, WeightPrefetch& shared_prefetch, Floats (*out)[2]) {
  WeightPrefetch prefetch = shared_prefetch;
  const Floats scales[] = {load<Floats>(panel), load<Floats>(panel + sizeof(Floats))};
  const GroupWeights* weights = reinterpret_cast<const GroupWeights*>(panel + sizeof scales);
  const int groups = rotated_width(width) / kGroupInputs, step = Int8::stretch_groups(width);
  begin_matrices();
  for (int first = 0; first < groups; first += step, tile += Int8::stretch_bytes(width)) {
    const Stretch& stretch = *reinterpret_cast<const Stretch*>(tile);
    Ints dots[kRotatedTileRows][2];
    if (rows > kMatrixRows) dot_matrices<true>(stretch, weights + first, smaller(step, groups - first), prefetch, dots);
    else dot_matrices<false>(stretch, weights + first, smaller(step, groups - first), prefetch, dots);
    for (int row = 0; row < rows; ++row) {
      UNROLLED for (int half = 0; half < 2; ++half) {
        const Floats product = as_floats(dots[row][half] + stretch.starts[row]) * (scales[half] * stretch.scales[row]);
        out[row][half] = first ? out[row][half] + product : product;
      }
    }
  }
  shared_prefetch = prefetch;
}

}  // namespace
}  // namespace promptmill
