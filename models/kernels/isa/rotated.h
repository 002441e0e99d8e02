// The `int8` format: rotated weights with one scale for each output. The inner loop is nothing but integer dot products.
#pragma once

#include "hadamard.h"
#include "levels.h"
#include "weight_prefetch.h"

namespace promptmill {
namespace {

struct Int8 {
  static constexpr int kTileRows = kRotatedTileRows;
  static constexpr int kMostStretchInputs = 1024;
  static constexpr int kRunInputs = kDotsRowPairs ? 8 : kGroupInputs;  // of one row, that are staged side by side

  // A panel is the scales of its outputs, and then these.
  typedef uint8_t Weights[kQuads][kPanelOutputs][4];
  typedef int8_t Inputs[kGroupInputs / kRunInputs][kTileRows][kRunInputs];

  // A stretch is the inputs that share a scale. It is staged as this, and then its groups of Inputs.
  struct alignas(kCacheLineBytes) Stretch {
    float scales[kTileRows];
    int32_t starts[kTileRows];  // of the integer sums; they cancel the weights' offset
  };

  // One scale for a whole wide row would fail the quality gate. Short sums, with two bits fewer, need still more scales.
  static INLINE int stretch_groups(int width) {
    return (kShortSums ? rotation_span(width) : smaller(rotated_width(width), kMostStretchInputs)) / kGroupInputs;
  }
  static INLINE size_t stretch_bytes(int width) { return sizeof(Stretch) + stretch_groups(width) * sizeof(Inputs); }
  static size_t staged_tile_bytes(int width) {
    return ceil_div(rotated_width(width) / kGroupInputs, stretch_groups(width)) * stretch_bytes(width);
  }

  static INLINE void stage(const float* x, int width, int row, char* tile, float* scratch) {
    Floats* rotated = reinterpret_cast<Floats*>(scratch);
    rotate(x, width, rotated);
    for (int left = rotated_width(width) / kGroupInputs; left > 0; left -= stretch_groups(width), tile += stretch_bytes(width)) {
      const int groups = smaller(left, stretch_groups(width));
      Stretch* stretch = reinterpret_cast<Stretch*>(tile);
      Inputs* inputs = reinterpret_cast<Inputs*>(stretch + 1);
      const float scale = input_scale<kShortSums>(rotated, groups * kGroupVectors);
      const Floats inverse = splat(1 / scale);
      Ints total = {};
      for (int group = 0; group < groups; ++group, rotated += kGroupVectors) {
        UNROLLED for (int i = 0; i < kGroupInputs; i += kLanes) {
          const Ints levels = nearest(rotated[i / kLanes], inverse);
          store(&inputs[group][i / kRunInputs][row][i % kRunInputs], low_bytes(levels));
          total += levels;
        }
      }
      stretch->scales[row] = scale;
      stretch->starts[row] = kDotsOffsetWeights ? -128 * lane_sum(total)[0] : 0;
    }
  }

  static INLINE Ints weight_quads(const Weights& weights, int quad, int output) {
    return load<Ints>(weights[quad][output]) ^ kWeightOffsetBits;
  }

#ifdef ISA_neon_i8mm
  // Each sum is two rows by two outputs. An odd last row is paired with whatever lies beside it.
  template <int R>
  static INLINE void dot_stretch(const Weights* weights, int column, const Stretch& stretch, int groups, WeightPrefetch& prefetch,
                                 Ints (&dots)[R][2]) {
    const Inputs* inputs = reinterpret_cast<const Inputs*>(&stretch + 1);
    Ints squares[(R + 1) / 2][2][2] = {};
    for (int group = 0; group < groups; ++group) {
      prefetch.advance();
      _Pragma("GCC unroll 1") for (int run = 0; run < kGroupInputs / kRunInputs; ++run) {
        UNROLLED for (int half = 0; half < 2; ++half) {
          const Ints first = weight_quads(weights[group], 2 * run, column + half * kHalfPanel);
          const Ints second = weight_quads(weights[group], 2 * run + 1, column + half * kHalfPanel);
          const Ints low_outputs = {first[0], second[0], first[1], second[1]}, high_outputs = {first[2], second[2], first[3], second[3]};
          UNROLLED for (int row = 0; row < R; row += 2) {
            Ints(&pair)[2] = squares[row / 2][half];
            const Ints two_rows = load<Ints>(inputs[group][run][row]);
            pair[0] = dot_square(pair[0], two_rows, low_outputs), pair[1] = dot_square(pair[1], two_rows, high_outputs);
          }
        }
      }
    }
    UNROLLED for (int row = 0; row < R; ++row) {
      UNROLLED for (int half = 0; half < 2; ++half) {
        const Ints(&pair)[2] = squares[row / 2][half];
        const int at = row % 2 * 2;
        dots[row][half] = Ints{pair[0][at], pair[0][at + 1], pair[1][at], pair[1][at + 1]};
      }
    }
  }
#else
  template <int R>
  static INLINE void dot_stretch(const Weights* weights, int column, const Stretch& stretch, int groups, WeightPrefetch& prefetch,
                                 Ints (&dots)[R][2]) {
    const Inputs* inputs = reinterpret_cast<const Inputs*>(&stretch + 1);
    UNROLLED for (int row = 0; row < R; ++row) dots[row][0] = dots[row][1] = splat(stretch.starts[row]);
    for (int group = 0; group < groups; ++group) {
      prefetch.advance();
      UNROLLED for (int quad = 0; quad < kQuads; quad += kDotQuads) {
        Quads first, second;
        UNROLLED for (int i = 0; i < kDotQuads; ++i) {
          first[i] = weight_quads(weights[group], quad + i, column);
          second[i] = weight_quads(weights[group], quad + i, column + kHalfPanel);
        }
        UNROLLED for (int row = 0; row < R; ++row) add_dots(first, second, &inputs[group][0][row][4 * quad], dots[row]);
      }
    }
  }
#endif

  template <int R>
  static INLINE void multiply(const char* panel, int column, int width, const char* tile, WeightPrefetch& prefetch, Floats (*out)[2]) {
    const float* weight_scales = reinterpret_cast<const float*>(panel);
    const Weights* weights = reinterpret_cast<const Weights*>(weight_scales + kPanelOutputs);
    const int groups = rotated_width(width) / kGroupInputs, step = stretch_groups(width);
    for (int first = 0; first < groups; first += step, tile += stretch_bytes(width)) {
      const Stretch& stretch = *reinterpret_cast<const Stretch*>(tile);
      Ints dots[R][2];
      dot_stretch(weights + first, column, stretch, smaller(step, groups - first), prefetch, dots);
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
