// The formats of weights: how a block of 32 outputs by 32 inputs is stored, how inputs are staged for it, and their product.
#pragma once

#include "vector_math.h"

namespace promptmill {
namespace {

constexpr int kGroupVectors = kGroupInputs / kLanes;
constexpr int kQuads = kGroupInputs / 4;

INLINE float full_range_scale(const Floats (&x)[kGroupVectors]) {
  Floats peak = splat(1e-20f);
  UNROLLED for (Floats part : x) peak = maximum(magnitude(part), peak);
  return lane_maximum(peak)[0] * (1 / 127.0f);
}

// Returns the sum of the levels.
INLINE int32_t quantise(const Floats (&x)[kGroupVectors], float scale, int8_t (&values)[kQuads][4]) {
  Floats inverse = splat(1 / scale);
  Ints total = {};
  UNROLLED for (int part = 0; part < kGroupVectors; ++part) {
    Ints levels = (Ints)multiply_add(x[part], inverse, splat(kRounder)) - kRounderBits;
    store(values[part * kLanes / 4], low_bytes(levels));
    total += levels;
  }
  return lane_sum(total)[0];
}

// Adds the products of the two halves' weights with the inputs from `quad` on.
template <int R, class Inputs>
INLINE void add_dots(const Quads& first, const Quads& second, const Inputs* inputs, int quad, Ints (&dots)[R][2]) {
  UNROLLED for (int row = 0; row < R; ++row) {
    Quads levels;
    UNROLLED for (int i = 0; i < kDotQuads; ++i) levels[i] = splat(load<int32_t>(inputs[row].values[quad + i]));
    dots[row][0] = dot_quads(dots[row][0], first, levels);
    dots[row][1] = dot_quads(dots[row][1], second, levels);
  }
}

// Each of `dots` began at kRounderBits, and so reads as the float kRounder + its sum. That saves a conversion.
template <int R, class Inputs>
INLINE void add_scaled(const Ints (&dots)[R][2], const Half* weight_scales, const Inputs* inputs, Floats (&sums)[R][2]) {
  UNROLLED for (int half = 0; half < 2; ++half) {
    Floats scales = widen(load<Halfs>(weight_scales + half * kHalfPanel));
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

struct Int8 {
  static constexpr int kTileRows = kInt8TileRows;

  struct Weights {
    uint8_t values[kQuads][kPanelOutputs][4];
    Half scales[kPanelOutputs];
  };

  struct Inputs {
    int8_t values[kQuads][4];
    float scale;
    int32_t start;  // of the integer sums; it cancels the weights' offset
  };

  static INLINE float scale_of(const Floats (&x)[kGroupVectors]) {
    if constexpr (!kShortSums) return full_range_scale(x);
    Floats peak = splat(1e-20f);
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
    staged.scale = scale_of(x);
    int32_t total = quantise(x, staged.scale, staged.values);
    staged.start = kRounderBits - (kDotsOffsetWeights ? 128 * total : 0);
  }

  template <int R>
  static INLINE void accumulate(const Weights& weights, int column, const Inputs* inputs, Floats (&sums)[R][2]) {
    Ints dots[R][2];
    UNROLLED for (int row = 0; row < R; ++row) dots[row][0] = dots[row][1] = splat(inputs[row].start);
    UNROLLED for (int quad = 0; quad < kQuads; quad += kDotQuads) {
      constexpr int32_t kOffset = kDotsOffsetWeights ? 0 : int32_t(0x80808080);
      Quads first, second;
      UNROLLED for (int i = 0; i < kDotQuads; ++i) {
        first[i] = load<Ints>(weights.values[quad + i][column]) ^ kOffset;
        second[i] = load<Ints>(weights.values[quad + i][column + kHalfPanel]) ^ kOffset;
      }
      add_dots(first, second, inputs, quad, dots);
    }
    add_scaled(dots, weights.scales + column, inputs, sums);
  }
};

// A weight is scale * level + offset, with levels from 0 to 15. No sum of them can overflow 16 bits.
struct Int4 {
  static constexpr int kTileRows = kInt8TileRows;

  struct Weights {
    uint8_t values[kQuads][kHalfPanel][4];  // output j in the low 4 bits, output j + kHalfPanel in the high
    Half scales[kPanelOutputs], offsets[kPanelOutputs];
  };

  struct Inputs {
    int8_t values[kQuads][4];
    float scale, total;  // the offsets multiply the total
  };

  static INLINE void stage(const Floats (&x)[kGroupVectors], Inputs& staged) {
    staged.scale = full_range_scale(x);
    staged.total = staged.scale * quantise(x, staged.scale, staged.values);
  }

  template <int R>
  static INLINE void accumulate(const Weights& weights, int column, const Inputs* inputs, Floats (&sums)[R][2]) {
    Ints dots[R][2];
    UNROLLED for (int row = 0; row < R; ++row) dots[row][0] = dots[row][1] = splat(kRounderBits);
    UNROLLED for (int quad = 0; quad < kQuads; quad += kDotQuads) {
      Quads first, second;
      UNROLLED for (int i = 0; i < kDotQuads; ++i) {
        Ints pairs = load<Ints>(weights.values[quad + i][column]);
        first[i] = pairs & 0x0f0f0f0f, second[i] = pairs >> 4 & 0x0f0f0f0f;
      }
      add_dots(first, second, inputs, quad, dots);
    }
    add_scaled(dots, weights.scales + column, inputs, sums);
    UNROLLED for (int half = 0; half < 2; ++half) {
      Floats offsets = widen(load<Halfs>(weights.offsets + column + half * kHalfPanel));
      UNROLLED for (int row = 0; row < R; ++row) sums[row][half] = multiply_add(offsets, splat(inputs[row].total), sums[row][half]);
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

}  // namespace
}  // namespace promptmill
