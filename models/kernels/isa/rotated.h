// The `int8` format: rotated weights with one scale for each output. The inner loop is nothing but integer dot products.
//
// A stretch is the inputs that share a scale. Each kind of CPU supplies the class, which holds a tile's rows of them:
//   bytes(groups)                                    its size, with the groups of inputs that follow it
//   stage(rotated, groups, row)                      rounds one row's inputs, and sets scales[row]
//   dot(weights, column, groups, prefetch, dots)     each row's integer sums with both halves of a panel
#pragma once

#include "hadamard.h"
#ifdef SHORT_SUMS
#include "stretch_short_sums.h"
#else
#include "stretch_wide_sums.h"
#endif

namespace promptmill {
namespace {

struct Int8 {
  static constexpr int kTileRows = kRotatedTileRows;

  static INLINE int stretch_groups(int width) { return smaller(rotated_width(width) / kGroupInputs, kMostStretchGroups); }
  static INLINE size_t stretch_bytes(int width) { return Stretch::bytes(stretch_groups(width)); }
  static size_t staged_tile_bytes(int width) {
    return ceil_div(rotated_width(width) / kGroupInputs, stretch_groups(width)) * stretch_bytes(width);
  }

  static INLINE void stage(const float* x, int width, int row, char* tile, float* scratch) {
    Floats* rotated = reinterpret_cast<Floats*>(scratch);
    rotate(x, width, rotated);
    const int groups = rotated_width(width) / kGroupInputs, step = stretch_groups(width);
    for (int first = 0; first < groups; first += step, tile += stretch_bytes(width)) {
      reinterpret_cast<Stretch*>(tile)->stage(rotated + first * kGroupVectors, smaller(step, groups - first), row);
    }
  }

  // A panel is the scales of its outputs, and then its groups of weights.
  template <int R>
  static INLINE void multiply(const char* panel, int column, int width, const char* tile, WeightPrefetch& prefetch, Floats (*out)[2]) {
    const float* weight_scales = reinterpret_cast<const float*>(panel);
    const GroupWeights* weights = reinterpret_cast<const GroupWeights*>(weight_scales + kPanelOutputs);
    const int groups = rotated_width(width) / kGroupInputs, step = stretch_groups(width);
    for (int first = 0; first < groups; first += step, tile += stretch_bytes(width)) {
      const Stretch& stretch = *reinterpret_cast<const Stretch*>(tile);
      Ints dots[R][2];
      stretch.dot(weights + first, column, smaller(step, groups - first), prefetch, dots);
      UNROLLED for (int half = 0; half < 2; ++half) {
        const Floats scales = load<Floats>(weight_scales + column + half * kHalfPanel);
        UNROLLED for (int row = 0; row < R; ++row) {
          const Floats product = as_floats(dots[row][half]) * (scales * stretch.scales[row]);
          out[row][half] = first ? out[row][half] + product : product;
        }
      }
    }
  }
};

}  // namespace
}  // namespace promptmill
