// The formats `int8` and `int4`: rotated weights with one scale for each output. The inner loop is nothing but integer
// dot products, which are exact, so every CPU gets the same sums.
//
// A stretch is the inputs that share a scale. Each kind of CPU supplies the class, which holds a tile's rows of them:
//   bytes(groups)                                    its size, with the groups of inputs that follow it
//   stage(rotated, inverse_scale, row)               rounds one row's inputs
//   dot(weights, column, groups, prefetch, dots)     each row's integer sums with both halves of a panel
#pragma once

#include "simd.h"
#ifdef SHORT_SUMS
#include "stretch_short_sums.h"
#else
#include "stretch_wide_sums.h"
#endif

namespace promptmill {
namespace {

struct RotatedTile {
#ifdef ISA_amx
  static constexpr int kTileRows = kRotatedTileRows, kMostVectorRows = 2;  // more go to the matrix unit
#else
  static constexpr int kTileRows = kRotatedTileRows, kMostVectorRows = kTileRows;
#endif

  static INLINE int stretch_groups(int width) { return smaller(rotated_width(width), kMostStretchInputs) / kGroupInputs; }
  static INLINE size_t stretch_bytes(int width) { return Stretch::bytes(stretch_groups(width)); }
  static size_t staged_tile_bytes(int width) { return ceil_div(width, kMostStretchInputs) * stretch_bytes(width); }

  static void stage(const float* x, int width, int row, char* tile) {
    for (int first = 0; first < width; first += kMostStretchInputs, tile += stretch_bytes(width)) {
      const RotatedStretch rotated(x + first, width - first);
      const float scale = least_scale(rotated, x + first);
      Stretch& stretch = *reinterpret_cast<Stretch*>(tile);
      stretch.stage(rotated, splat(1 / scale), row);
      stretch.scales[row] = scale * inverse_gain(rotated.width);
    }
  }
};

// A panel is the scales of its outputs, and then its groups of weights.
template <class Weights>
struct Rotated : RotatedTile {
  static constexpr size_t kScaleBytes = kPanelOutputs * sizeof(float);

  template <int R>
  static INLINE void multiply(const char* panel, int column, int width, const char* tile, WeightPrefetch& prefetch, Floats (*out)[2]) {
    const float* weight_scales = reinterpret_cast<const float*>(panel);
    const Weights* weights = reinterpret_cast<const Weights*>(panel + kScaleBytes);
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

using Int8 = Rotated<GroupWeights>;
using Int4 = Rotated<GroupNibbles>;

// Writes an `int4` panel as the `int8` one with the same levels.
void unpack_panel(const char* panel, int width, WeightPrefetch& shared_prefetch, char* unpacked) {
  WeightPrefetch prefetch = shared_prefetch;
  memcpy(unpacked, panel, Int4::kScaleBytes);
  const GroupNibbles* from = reinterpret_cast<const GroupNibbles*>(panel + Int4::kScaleBytes);
  GroupWeights* to = reinterpret_cast<GroupWeights*>(unpacked + Int8::kScaleBytes);
  for (int group = 0, groups = rotated_width(width) / kGroupInputs; group < groups; ++group) {
    UNROLLED for (int column = 0; column < kHalfPanel; column += kLanes) {
      prefetch.advance();
      const Columns<GroupNibbles> columns(from[group], column);
      UNROLLED for (int quad = 0; quad < kQuads; ++quad) {
        const Ints first = columns.quads(quad, 0), second = columns.quads(quad, 1);
        store(to[group][quad][column], first ^ kWeightOffsetBits), store(to[group][quad][column + kHalfPanel], second ^ kWeightOffsetBits);
      }
    }
  }
  shared_prefetch = prefetch;
}

}  // namespace
}  // namespace promptmill
