// `bf16` and the formats of GGUF files, which are multiplied one block of 32 outputs by 32 inputs at a time.
#pragma once

#include "levels.h"
#include "weight_prefetch.h"

namespace promptmill {
namespace {

INLINE float peak_of(const Floats (&x)[kGroupVectors]) {
  Floats peak = splat(1e-20f);
  UNROLLED for (Floats part : x) peak = larger_magnitude(part, peak);
  return lane_peak(peak)[0];
}

// Returns the sum of the levels.
INLINE int32_t quantise(const Floats (&x)[kGroupVectors], float scale, int8_t (&values)[kQuads][4]) {
  Floats inverse = splat(1 / scale);
  Ints total = {};
  UNROLLED for (int part = 0; part < kGroupVectors; ++part) {
    Ints levels = nearest(x[part], inverse);
    store(values[part * kLanes / 4], low_bytes(levels));
    total += levels;
  }
  return lane_sum(total)[0];
}

// Each of `dots` began at kRounderBits, and so reads as the float kRounder + its sum. That saves a conversion.
template <int R, class Inputs>
INLINE void add_scaled(const Ints (&dots)[R][2], const Half* weight_scales, const Inputs* inputs, Floats (&sums)[R][2]) {
  UNROLLED for (int half = 0; half < 2; ++half) {
    Floats scales = widen(load<Halfs>(weight_scales + half * kHalfPanel));
    Floats rounder_share = scales * -kRounder;  // exact, as a scale has 11 significant bits
    UNROLLED for (int row = 0; row < R; ++row) {
#ifdef NO_FUSED_MULTIPLY_ADD
      Floats scaled = ((Floats)dots[row][half] - kRounder) * scales + 0.0f;  // the same bits, sooner
#else
      Floats scaled = multiply_add((Floats)dots[row][half], scales, rounder_share);
#endif
      sums[row][half] = multiply_add(scaled, splat(inputs[row].scale), sums[row][half]);
    }
  }
}

// A GGUF file's Q8_0 or Q5_0 weights, as they are: a scale for each group.
struct Q8 {
  static constexpr int kTileRows = kGroupedTileRows;

  struct Weights {
    GroupWeights values;
    Half scales[kPanelOutputs];
  };

  struct Inputs {
    int8_t values[kQuads][4];
    float scale;
    int32_t start;  // of the integer sums; it cancels the weights' offset
  };

  // With short sums, four products meet in 16 bits. As weights reach 255, those inputs of one sign may add up to 128,
  // of which rounding can add 2. Every CPU rounds so, to get the same bits.
  static INLINE void stage(const Floats (&x)[kGroupVectors], Inputs& staged) {
    Floats sums[kGroupVectors], reaches[kGroupVectors];
    UNROLLED for (int v = 0; v < kGroupVectors; ++v) sums[v] = x[v], reaches[v] = magnitude(x[v]);
    add_partners<1>(sums), add_partners<4>(sums), add_partners<1>(reaches), add_partners<4>(reaches);
    UNROLLED for (int v = 0; v < kGroupVectors; ++v) reaches[v] = 0.5f * (reaches[v] + magnitude(sums[v]));
    staged.scale = peak_of(reaches) * (1 / 126.0f);
    int32_t total = quantise(x, staged.scale, staged.values);
    staged.start = kRounderBits - (kDotsOffsetWeights ? 128 * total : 0);
  }

  template <int R>
  static INLINE void accumulate(const Weights& weights, int column, const Inputs* inputs, Floats (&sums)[R][2]) {
    Ints dots[R][2];
    UNROLLED for (int row = 0; row < R; ++row) dots[row][0] = dots[row][1] = splat(inputs[row].start);
    UNROLLED for (int quad = 0; quad < kQuads; quad += kDotQuads) {
      Quads first, second;
      UNROLLED for (int i = 0; i < kDotQuads; ++i) {
        first[i] = weight_quads(weights.values, quad + i, column);
        second[i] = weight_quads(weights.values, quad + i, column + kHalfPanel);
      }
      UNROLLED for (int row = 0; row < R; ++row) add_dots(first, second, inputs[row].values[quad], dots[row]);
    }
    add_scaled(dots, weights.scales + column, inputs, sums);
  }
};

// Its Q4_0, Q4_1 or Q4_K weights: scale * level + offset, with levels from 0 to 15. No sum of them can overflow 16 bits.
struct Q4 {
  static constexpr int kTileRows = kGroupedTileRows;

  struct Weights {
    uint8_t values[kQuads][kHalfPanel][4];  // output j in the low 4 bits, output j + kHalfPanel in the high
    Half scales[kPanelOutputs], offsets[kPanelOutputs];
  };

  struct Inputs {
    int8_t values[kQuads][4];
    float scale, total;  // the offsets multiply the total
  };

  static INLINE void stage(const Floats (&x)[kGroupVectors], Inputs& staged) {
    staged.scale = peak_of(x) * (1 / 127.0f);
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
      UNROLLED for (int row = 0; row < R; ++row) add_dots(first, second, inputs[row].values[quad], dots[row]);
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

  // An input keeps 16 significant bits, so that its product with a weight's 8 is exact.
  static INLINE void stage(const Floats (&x)[kGroupVectors], Inputs& staged) {
    UNROLLED for (int v = 0; v < kGroupVectors; ++v) store(staged.values + v * kLanes, ((Words)x[v] + 0x80) & 0xffffff00);
  }

  template <int R>
  static INLINE void accumulate(const Weights& weights, int column, const Inputs* inputs, Floats (&sums)[R][2]) {
    _Pragma("GCC unroll 2") for (int input = 0; input < kGroupInputs; ++input) {
      Words pairs = load<Words>(weights.pairs[input] + column);
      Floats first = (Floats)(pairs << 16), second = (Floats)(pairs & 0xffff0000);
      UNROLLED for (int row = 0; row < R; ++row) {
        Floats x = splat(inputs[row].values[input]);
        sums[row][0] = exact_multiply_add(first, x, sums[row][0]);
        sums[row][1] = exact_multiply_add(second, x, sums[row][1]);
      }
    }
  }
};

// Inputs are staged as [group][row].
template <class Block>
struct Grouped {
  static constexpr int kTileRows = Block::kTileRows, kMostVectorRows = kTileRows;
  using Inputs = typename Block::Inputs[kTileRows];

  static size_t staged_tile_bytes(int width) { return ceil_div(width, kGroupInputs) * sizeof(Inputs); }

  static INLINE void stage(const float* x, int width, int row, char* tile) {
    for (int first = 0; first < width; first += kGroupInputs) {
      Floats parts[kGroupVectors];
      UNROLLED for (int v = 0; v < kGroupVectors; ++v) parts[v] = load_some(x + first + v * kLanes, width - first - v * kLanes);
      Block::stage(parts, reinterpret_cast<Inputs*>(tile)[first / kGroupInputs][row]);
    }
  }

  template <int R>
  static INLINE void multiply(const char* panel, int column, int width, const char* tile, WeightPrefetch& prefetch, Floats (*out)[2]) {
    auto* weights = reinterpret_cast<const typename Block::Weights*>(panel);
    Floats sums[R][2];
    UNROLLED for (int row = 0; row < R; ++row) sums[row][0] = sums[row][1] = Floats{};
    for (int group = 0, groups = ceil_div(width, kGroupInputs); group < groups; ++group) {
      prefetch.advance();
      Block::template accumulate<R>(weights[group], column, reinterpret_cast<const Inputs*>(tile)[group], sums);
    }
    UNROLLED for (int row = 0; row < R; ++row) out[row][0] = sums[row][0], out[row][1] = sums[row][1];
  }
};

}  // namespace
}  // namespace promptmill
