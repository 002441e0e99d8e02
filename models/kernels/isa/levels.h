// Multiplies 8-bit inputs with 8-bit weights.
#pragma once

#include "vector_math.h"

namespace promptmill {
namespace {

constexpr int kGroupVectors = kGroupInputs / kLanes;
constexpr int kQuads = kGroupInputs / 4;
constexpr int32_t kByteSignBits = int32_t(0x80808080), kWeightOffsetBits = kDotsOffsetWeights ? 0 : kByteSignBits;

typedef uint8_t GroupWeights[kQuads][kPanelOutputs][4];

// As indices, GCC would give each quad a pointer of its own, and run out of registers.
INLINE Ints weight_quads(const GroupWeights& weights, int quad, int output) {
  return load<Ints>(reinterpret_cast<const char*>(weights) + 4 * ptrdiff_t(output) + quad * sizeof weights[0]) ^ kWeightOffsetBits;
}

// Adds the products of one row's inputs with the weights of each half of a panel.
INLINE void add_dots(const Quads& first, const Quads& second, const int8_t* inputs, Ints (&dots)[2]) {
  Quads levels;
  UNROLLED for (int i = 0; i < kDotQuads; ++i) levels[i] = splat(load<int32_t>(inputs + 4 * i));
  dots[0] = dot_quads(dots[0], first, levels);
  dots[1] = dot_quads(dots[1], second, levels);
}

// Does nothing but multiply bytes in registers, and returns how many it multiplied.
int64_t multiply_at_peak(int rounds) {
  constexpr int kSums = 12;
  Ints sums[kSums] = {};
  Quads bytes;
  for (Ints& quad : bytes) quad = lane_numbers() * 0x1234567;
  for (int round = 0; round < rounds; ++round) {
    UNROLLED for (Ints& sum : sums) {
      UNROLLED for (Ints& quad : bytes) keep_in_register(quad);
#ifdef ISA_neon_i8mm
      sum = dot_square(sum, bytes[0], bytes[0]);
#elif defined(SHORT_SUMS)
      UNROLLED for (Ints quad : bytes) keep_in_register(sum = add_shorts(sum, pair_dots(quad, quad)));
#else
      sum = dot_quads(sum, bytes, bytes);
#endif
    }
  }
  UNROLLED for (Ints& sum : sums) keep_in_register(sum);
#ifdef ISA_neon_i8mm
  rounds *= 2;  // each byte met two others
#endif
  return int64_t(rounds) * kSums * sizeof bytes;
}

}  // namespace
}  // namespace promptmill
