// A stretch of rotated inputs, for x86 CPUs without VNNI. See rotated.h.
//
// These add products in 16 bits, and widening a sum costs as much as a product. So a whole strand (rotation.h) is
// summed first. No dot product exceeds the product of its two sides' lengths, and both are limited, so the sum
// fits in the end, though it may wrap round on the way. Widening multiplies by an integer for free, which gives each
// strand a scale of its own.
#pragma once

#include "../rotation.h"
#include "levels.h"
#include "pairs.h"
#include "weight_prefetch.h"

namespace promptmill {
namespace {

// Square roots and divisions are slow, so one vector holds the strands of a few groups.
constexpr int kGroupsAtOnce = 4;
constexpr int kFirstStrandLanes[kGroupsAtOnce] = {0, 4, 1, 5};  // a group's second strand is two lanes on

// Combines the lanes of each group's strands.
template <class Vector, class Combine>
INLINE Vector fold_strands(Vector (&groups)[kGroupsAtOnce], Combine combine) {
  if constexpr (kLanes > 8) {
    UNROLLED for (Vector& x : groups) x = combine(x, swap_lanes<8>(x));
  }
  const Ints upper = (lane_numbers() & 4) != 0, odd = (lane_numbers() & 1) != 0;
  const Vector first = combine(upper ? groups[1] : groups[0], swap_lanes<4>(upper ? groups[0] : groups[1]));
  const Vector second = combine(upper ? groups[3] : groups[2], swap_lanes<4>(upper ? groups[2] : groups[3]));
  return combine(odd ? second : first, swap_lanes<1>(odd ? first : second));
}

// The least scale of each strand. Two neighbours meet weights of up to 255 in a sum that does not wrap round
// but saturates, so they may add up to 128, of which rounding can add 1. Each alone must fit a byte.
INLINE Floats least_scales(const Floats* rotated, int last_group) {
  Floats squares[kGroupsAtOnce], pairs[kGroupsAtOnce];
  UNROLLED for (int g = 0; g < kGroupsAtOnce; ++g) {
    const Floats* group = rotated + smaller(g, last_group) * kGroupVectors;
    squares[g] = splat(1e-30f), pairs[g] = Floats{};
    UNROLLED for (int v = 0; v < kGroupVectors; ++v) {
      squares[g] = multiply_add(group[v], group[v], squares[g]);
      pairs[g] = maximum(maximum(magnitude(group[v] + swap_lanes<1>(group[v])), magnitude(group[v])), pairs[g]);
    }
  }
  const Floats length = square_root(fold_strands(squares, [](Floats a, Floats b) { return a + b; }));
  return maximum(fold_strands(pairs, [](Floats a, Floats b) { return maximum(a, b); }) * (1 / 127.0f), length * (1 / kMostInputLength));
}

INLINE void store_group(void* to, const Ints (&levels)[kGroupVectors]) {
#ifdef FAMILY_avx2
  auto shorts = [&](int v) { return _mm256_packs_epi32((__m256i)levels[v], (__m256i)levels[v + 1]); };
  store(to, _mm256_permutevar8x32_epi32(_mm256_packs_epi16(shorts(0), shorts(2)), _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
#else
  UNROLLED for (int v = 0; v < kGroupVectors; ++v) store(static_cast<Bytes*>(to) + v, low_bytes(levels[v]));
#endif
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

  // Where the groups run out, the last is staged again in their place.
  INLINE void stage(const Floats* rotated, int groups, int row) {
    Floats least[kMostStretchGroups / kGroupsAtOnce], inverses[kMostStretchGroups / kGroupsAtOnce], peak = {};
    Ints multiples[kMostStretchGroups / kGroupsAtOnce];
    const int count = ceil_div(groups, kGroupsAtOnce);
    for (int i = 0; i < count; ++i) {
      least[i] = least_scales(rotated + i * kGroupsAtOnce * kGroupVectors, groups - 1 - i * kGroupsAtOnce);
      peak = larger_magnitude(least[i], peak);
    }
    scales[row] = lane_peak(peak)[0] / kMostMultiple;
    const Floats inverse_scale = splat(1 / scales[row]);
    for (int i = 0; i < count; ++i) {
      multiples[i] = __builtin_convertvector(maximum(least[i] * inverse_scale, splat(1.0f)) + kAlmostOne, Ints);
      inverses[i] = inverse_scale / as_floats(multiples[i]);
    }
    for (int i = 0; i < count; ++i) {
      Inputs* inputs[kGroupsAtOnce];
      Ints totals[kGroupsAtOnce] = {};
      UNROLLED for (int g = 0; g < kGroupsAtOnce; ++g) {
        const int group = smaller(i * kGroupsAtOnce + g, groups - 1), lane = kFirstStrandLanes[g];
        const Floats inverse = (lane_numbers() & 2) != 0 ? splat(inverses[i][lane + 2]) : splat(inverses[i][lane]);
        Ints levels[kGroupVectors];
        UNROLLED for (int v = 0; v < kGroupVectors; ++v) totals[g] += levels[v] = nearest(rotated[group * kGroupVectors + v], inverse);
        inputs[g] = &reinterpret_cast<Group*>(this + 1)[group][row];
        store_group(inputs[g]->levels, levels);
      }
      const Ints starts = (Ints)((Words)fold_strands(totals, [](Ints a, Ints b) { return a + b; }) * -128u);
      const Ints both_starts = paired(starts, swap_lanes<2>(starts)), both_multiples = paired(multiples[i], swap_lanes<2>(multiples[i]));
      UNROLLED for (int g = 0; g < kGroupsAtOnce; ++g) {
        store(inputs[g]->starts, both_starts[kFirstStrandLanes[g]]), store(inputs[g]->multiples, both_multiples[kFirstStrandLanes[g]]);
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
