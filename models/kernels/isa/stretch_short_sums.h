// A stretch of rotated inputs, for x86 CPUs without VNNI. See rotated.h.
//
// These add products in 16 bits, and widening a sum costs as much as a product. So a whole strand (rotation.h) is
// summed first. No dot product exceeds the product of its two sides' lengths, and both are limited, so the sum
// fits in the end, though it may wrap round on the way. Widening multiplies by an integer for free, which gives each
// strand a scale of its own.
#pragma once

#include "../rotation.h"
#include "levels.h"
#include "weight_prefetch.h"

namespace promptmill {
namespace {

// Leaves the combination of each strand's lanes in all of them.
template <class Vector, class Combine>
INLINE Vector fold_strands(Vector x, Combine combine) {
  if constexpr (kLanes > 8) x = combine(x, swap_lanes<8>(x));
  x = combine(x, swap_lanes<4>(x));
  return combine(x, swap_lanes<1>(x));
}

// The least scale of each lane's strand. Two neighbours meet weights of up to 255 in a sum that does not wrap round
// but saturates, so they may add up to 128, of which rounding can add 1. Each alone must fit a byte.
INLINE Floats least_scales(const Floats* group) {
  Floats squares = splat(1e-30f), pairs = {};
  UNROLLED for (int v = 0; v < kGroupVectors; ++v) {
    squares = multiply_add(group[v], group[v], squares);
    pairs = maximum(maximum(magnitude(group[v] + swap_lanes<1>(group[v])), magnitude(group[v])), pairs);
  }
  const Floats length = square_root(fold_strands(squares, [](Floats a, Floats b) { return a + b; }));
  pairs = fold_strands(pairs, [](Floats a, Floats b) { return maximum(a, b); });
  return maximum(pairs * (1 / 127.0f), length * (1 / kMostInputLength));
}

struct alignas(kCacheLineBytes) Stretch {
  static constexpr int kMostMultiple = INT32_MAX / INT16_MAX / (2 * kMostStretchGroups);
  static constexpr float kAlmostOne = 0.999f;  // rounds up, but not for the last bit's error in a whole number

  struct Inputs {
    int8_t levels[kQuads][4];
    int16_t starts[2];     // of the two strands' sums; they cancel the weights' offset
    int16_t multiples[2];  // of the row's scale
  };
  typedef Inputs Group[kRotatedTileRows];

  float scales[kRotatedTileRows];

  static INLINE size_t bytes(int groups) { return round_up(sizeof(Stretch) + groups * sizeof(Group), kCacheLineBytes); }

  INLINE void stage(const Floats* rotated, int groups, int row) {
    Floats least[kMostStretchGroups], peak = {};
    for (int group = 0; group < groups; ++group) peak = larger_magnitude(least[group] = least_scales(rotated + group * kGroupVectors), peak);
    scales[row] = lane_peak(peak)[0] / kMostMultiple;
    const Floats inverse_scale = splat(1 / scales[row]);
    for (int group = 0; group < groups; ++group, rotated += kGroupVectors) {
      Inputs& inputs = reinterpret_cast<Group*>(this + 1)[group][row];
      const Ints multiples = __builtin_convertvector(maximum(least[group] * inverse_scale, splat(1.0f)) + kAlmostOne, Ints);
      const Floats inverse = inverse_scale / as_floats(multiples);
      Ints totals = {};
      UNROLLED for (int v = 0; v < kGroupVectors; ++v) {
        const Ints levels = nearest(rotated[v], inverse);
        store(inputs.levels[v * kLanes / 4], low_bytes(levels));
        totals += levels;
      }
      const Words starts = (Words)fold_strands(totals, [](Ints a, Ints b) { return a + b; }) * -128u;
      UNROLLED for (int strand = 0; strand < 2; ++strand) {
        inputs.starts[strand] = int16_t(starts[2 * strand]), inputs.multiples[strand] = int16_t(multiples[2 * strand]);
      }
    }
  }

  template <int R>
  INLINE void dot(const GroupWeights* weights, int column, int groups, WeightPrefetch& prefetch, Ints (&dots)[R][2]) const {
    UNROLLED for (int row = 0; row < R; ++row) dots[row][0] = dots[row][1] = Ints{};
    for (int group = 0; group < groups; ++group) {
      prefetch.advance();
      const Group& inputs = reinterpret_cast<const Group*>(this + 1)[group];
      Ints sums[R][2];
      UNROLLED for (int row = 0; row < R; ++row) sums[row][0] = sums[row][1] = splat(load<int32_t>(inputs[row].starts));
      UNROLLED for (int quad = 0; quad < kQuads; ++quad) {
        const Ints first = weight_quads(weights[group], quad, column), second = weight_quads(weights[group], quad, column + kHalfPanel);
        UNROLLED for (int row = 0; row < R; ++row) {
          const Ints levels = splat(load<int32_t>(inputs[row].levels[quad]));
          add_both(sums[row], pair_dots(first, levels), pair_dots(second, levels));
        }
      }
      UNROLLED for (int row = 0; row < R; ++row) {
        const Ints multiples = splat(load<int32_t>(inputs[row].multiples));
        UNROLLED for (int half = 0; half < 2; ++half) dots[row][half] += widen_sums(sums[row][half], multiples);
      }
      asm("" : "+m"(dots));  // the registers are for `sums`
    }
  }

 private:
  // Both products are issued before either sum, which is 3% faster on Zen 3 than the compiler's order.
  static INLINE void add_both(Ints (&sums)[2], Ints first, Ints second) {
    keep_in_register(first), keep_in_register(second);
    keep_in_register(sums[0] = add_shorts(sums[0], first)), keep_in_register(sums[1] = add_shorts(sums[1], second));
  }
};

}  // namespace
}  // namespace promptmill
