// Arithmetic on whole vectors. A row's ragged end goes through the same code as the rest, so it gets the same bits.
#pragma once

#include "simd.h"

namespace promptmill {
namespace {

constexpr float kInfinity = __builtin_inff(), kLog2OfE = 1.44269504f;

// Adding this to a float below 2^22 rounds it to an integer, which then sits in the low bits.
constexpr float kRounder = 0x1.8p23f;
constexpr int32_t kRounderBits = 0x4b400000;

INLINE Floats load_some(const float* from, int available, float filler = 0) {
  if (__builtin_expect(available >= kLanes, 1)) return load<Floats>(from);
  Floats x = splat(filler);
  if (available > 0) memcpy(&x, from, available * sizeof(float));
  return x;
}

INLINE void store_some(float* to, int available, Floats x) {
  if (__builtin_expect(available >= kLanes, 1)) return store(to, x);
  Floats copy = x;  // only this path needs the vector in memory
  if (available > 0) memcpy(to, &copy, available * sizeof(float));
}

// Weights push a step's rows out of the core's own caches, and the CPU is slow to fetch them back by itself.
INLINE void fetch_ahead_of(const float* x) { __builtin_prefetch(x + 1024); }

INLINE Ints lane_numbers() {
  Ints numbers;
  UNROLLED for (int lane = 0; lane < kLanes; ++lane) numbers[lane] = lane;
  return numbers;
}

template <int Distance, class Vector>
INLINE Vector swap_lanes(Vector x) {
#ifdef __clang__
  Vector swapped;  // Clang turns this loop into one shuffle, and has no __builtin_shuffle
  UNROLLED for (int lane = 0; lane < kLanes; ++lane) swapped[lane] = x[lane ^ Distance];
  return swapped;
#else
  return __builtin_shuffle(x, lane_numbers() ^ Distance);
#endif
}

// Leaves the combination of all lanes in every lane.
template <int Distance = kLanes / 2, class Vector, class Combine>
INLINE Vector fold_lanes(Vector x, Combine combine) {
  x = combine(x, swap_lanes<Distance>(x));
  if constexpr (Distance > 1) return fold_lanes<Distance / 2>(x, combine);
  return x;
}

// Of floats, it depends on the vector width: see ordered_sum.
template <class Vector>
INLINE Vector lane_sum(Vector x) { return fold_lanes(x, [](Vector a, Vector b) { return a + b; }); }
INLINE Floats lane_maximum(Floats x) { return fold_lanes(x, [](Floats a, Floats b) { return maximum(a, b); }); }

INLINE bool any_set(Ints x) {
#ifdef FAMILY_avx512
  return _mm512_test_epi32_mask((__m512i)x, (__m512i)x);
#else
  return fold_lanes(x, [](Ints a, Ints b) { return a | b; })[0];
#endif
}

// Adds to each element the one whose number differs by the bit `Distance`, whether or not it is in the same vector.
template <int Distance, int Vectors>
INLINE void add_partners(Floats (&x)[Vectors]) {
  UNROLLED for (int v = 0; v < Vectors; ++v) {
    if constexpr (Distance < kLanes) x[v] += swap_lanes<Distance>(x[v]);
    else if (!(v & Distance / kLanes)) x[v + Distance / kLanes] = x[v] += x[v + Distance / kLanes];
  }
}

// A sum over floats has one order at every vector width: each place of a block has a partial sum, and then halves are added.
constexpr int kBlockFloats = 16, kBlockVectors = kBlockFloats / kLanes;

struct BlockSum {
  Floats parts[kBlockVectors] = {};

  INLINE Floats total() {
    add_partners<8>(parts), add_partners<4>(parts), add_partners<2>(parts), add_partners<1>(parts);
    return parts[0];
  }
};

// add(sum, i) returns `sum` plus the terms from i on. It is called up to the end of the last block.
template <class Add>
INLINE Floats ordered_sum(int count, Add add) {
  constexpr int kSums = 4;  // take the blocks in turn, so that no addition waits for the last one
  BlockSum sums[kSums];
  for (int first = 0; first < count; first += kSums * kBlockFloats) {
    UNROLLED for (int s = 0; s < kSums; ++s) {
      const int block = first + s * kBlockFloats;
      if (block >= count) break;
      UNROLLED for (int v = 0; v < kBlockVectors; ++v) sums[s].parts[v] = add(sums[s].parts[v], block + v * kLanes);
    }
  }
  UNROLLED for (int v = 0; v < kBlockVectors; ++v) {
    sums[0].parts[v] = (sums[0].parts[v] + sums[1].parts[v]) + (sums[2].parts[v] + sums[3].parts[v]);
  }
  return sums[0].total();
}

// `peak` is no less than 0. A NaN counts as the largest, so that it shows in whatever is scaled by the result.
INLINE Floats larger_magnitude(Floats x, Floats peak) {
  const Ints bits = (Ints)magnitude(x);
  return (Floats)(bits > (Ints)peak ? bits : (Ints)peak);
}

INLINE Floats lane_peak(Floats x) { return fold_lanes(x, [](Floats a, Floats b) { return larger_magnitude(a, b); }); }

template <class Vector>
INLINE Floats as_floats(Vector x) { return __builtin_convertvector(x, Floats); }

// The integer nearest to x * factor.
INLINE Ints nearest(Floats x, Floats factor) { return (Ints)multiply_add(x, factor, splat(kRounder)) - kRounderBits; }

// e^x as 2^n e^r, with a Taylor series for the small remainder r. It holds from -87 to 88.
INLINE Floats moderate_exponential(Floats x) {
  Floats rounded = multiply_add(x, splat(kLog2OfE), splat(kRounder));
  Floats n = rounded - kRounder;
  Floats r = exact_multiply_add(n, splat(-0.693359375f), x);  // ln 2 in two parts
  r = multiply_add(n, splat(2.12194440e-4f), r);
  constexpr float kTerms[] = {1 / 120.0f, 1 / 24.0f, 1 / 6.0f, 0.5f, 1, 1};
  Floats series = splat(1 / 720.0f);
  UNROLLED for (float term : kTerms) series = multiply_add(series, r, splat(term));
  return (Floats)((Words)series + ((Words)rounded << 23));
}

INLINE Floats exponential(Floats x) { return moderate_exponential(minimum(maximum(x, splat(-87.0f)), splat(88.0f))); }

// e^x for softmax weights. Negligible ones become 0, since products with subnormal results are very slow.
INLINE Floats softmax_weight(Floats below_peak) {
  return below_peak > -50.0f ? moderate_exponential(below_peak) : Floats{};
}

// 2^x within 3 parts in a million, from -126 to 127.
INLINE Floats rough_power_of_two(Floats x) {
  const Floats rounded = x + kRounder, fraction = x - (rounded - kRounder);
  constexpr float kTerms[] = {0.05590643f, 0.24024099f, 0.69312419f, 1};
  Floats series = splat(0.00958285f);
  UNROLLED for (float term : kTerms) series = multiply_add(series, fraction, splat(term));
  return (Floats)((Words)series + ((Words)rounded << 23));
}

// Like softmax_weight, in powers of two: for weights that are then rounded to 15 bits or fewer.
INLINE Floats rough_softmax_weight(Floats below_peak) { return below_peak > -64.0f ? rough_power_of_two(below_peak) : Floats{}; }

INLINE Floats times_sigmoid(Floats factor, Floats x) { return factor / (1.0f + rough_power_of_two(maximum(minimum(x * -kLog2OfE, splat(72.0f)), splat(-72.0f)))); }

// log(1 + e^x) as max(x, 0) + log(1 + y) with y = e^-|x|. That log is 2 atanh(y / (2 + y)), whose series is short.
INLINE Floats softplus(Floats x) {
  Floats y = exponential(-magnitude(x)), z = y / (2.0f + y), series = {};
  UNROLLED for (int power = 15; power > 0; power -= 2) series = multiply_add(series, z * z, splat(2.0f / power));
  return maximum(x, Floats{}) + z * series;
}

// The normal distribution function, by formula 7.1.26 of Abramowitz and Stegun (error below 2e-7).
INLINE Floats normal_cdf(Floats x) {
  Floats z = magnitude(x) * 0.70710678f;
  Floats t = 1.0f / (1.0f + 0.3275911f * z);
  Floats series = t * (0.254829592f + t * (-0.284496736f + t * (1.421413741f + t * (-1.453152027f + t * 1.061405429f))));
  Floats tail = 0.5f * series * softmax_weight(-z * z);
  return select(x < 0.0f, tail, 1.0f - tail);
}

// Within 3e-5 of GELU, in a third of the time. The fourth root of the normal distribution's tail is nearly a polynomial.
INLINE Floats rough_gelu(Floats x) {
  constexpr float kTerms[] = {0.0028416999f, 0.0085020065f, -0.0546295308f, -0.1657507569f, 0.8406273723f};
  const Floats distance = minimum(magnitude(x), splat(4.5f));
  Floats root = splat(-0.0004918172f);
  UNROLLED for (float term : kTerms) root = multiply_add(root, distance, splat(term));
  root *= root;
  return multiply_add(-distance, root * root, maximum(Floats{}, x));  // NaN stays NaN
}

INLINE Floats activated(Floats x, Activation activation) {
  switch (activation) {
    case Activation::identity: break;
    case Activation::silu: return times_sigmoid(x, x);
    case Activation::gelu: return x * normal_cdf(x);
    case Activation::gelu_tanh: return times_sigmoid(x, 1.59576912f * (x + 0.044715f * x * x * x));
    case Activation::relu: return maximum(x, Floats{});
    case Activation::sigmoid: return times_sigmoid(splat(1.0f), x);
    case Activation::tanh: return select(x == x, times_sigmoid(splat(2.0f), x + x) - 1.0f, x);  // NaN stays NaN
    case Activation::rough_gelu: return rough_gelu(x);
  }
  return x;
}

}  // namespace
}  // namespace promptmill
