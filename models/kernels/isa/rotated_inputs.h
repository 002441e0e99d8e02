// Rounds a rotated stretch of inputs to 8 bits, in the one way that every CPU can multiply exactly.
//
// Quad i of a span is element i of each of its four blocks. So a pair is in one lane, and a group in 8 neighbouring ones.
#pragma once

#include "hadamard.h"
#include "levels.h"

namespace promptmill {
namespace {

// A strand has a greatest length (rotation.h). And a pair meets weights of up to 255 in a 16-bit sum that saturates,
// so its magnitudes may add up to 128, of which rounding can add 1.
// Nothing here waits for memory, so it fetches what follows `x`, the stretch's source.
INLINE float least_scale(const RotatedStretch& stretch, const float* x) {
  Floats pairs = splat(1e-18f), squares = {};
  for (int pair = 0; pair < stretch.width / (2 * kBlockFloats); ++pair) {
    const Floats *first = stretch.values + 2 * pair * kBlockVectors, *second = first + kBlockVectors;
    fetch_ahead_of(x + 2 * pair * kBlockFloats), fetch_ahead_of(x + (2 * pair + 1) * kBlockFloats);
    Floats strands[kBlockVectors];
    UNROLLED for (int v = 0; v < kBlockVectors; ++v) {
      pairs = larger_magnitude(magnitude(first[v]) + magnitude(second[v]), pairs);
      strands[v] = multiply_add(first[v], first[v], second[v] * second[v]);
    }
    add_partners<4>(strands), add_partners<2>(strands), add_partners<1>(strands);
    UNROLLED for (Floats strand : strands) squares = maximum(strand, squares);
  }
  const float length = __builtin_sqrtf(lane_maximum(squares)[0]);
  return maximum(splat(length * (1 / kMostInputLength)), lane_peak(pairs) * (1 / 127.0f))[0];  // NaN stays NaN
}

// The kLanes quads from level number `first` on.
INLINE Ints rounded_quads(const RotatedStretch& stretch, unsigned first, Floats inverse_scale) {
  const Floats* x = stretch.values + first / kSpanInputs * (kSpanInputs / kLanes) + first % kSpanInputs / sizeof(Ints);
  auto level = [=](int block) INLINE_LAMBDA { return (Words)multiply_add(x[block * kBlockVectors], inverse_scale, splat(kRounder)); };
  return (Ints)((level(0) & 255) | (level(1) & 255) << 8 | (level(2) & 255) << 16 | level(3) << 24);
}

}  // namespace
}  // namespace promptmill
