// The rotation that `int8` and `int4` apply to each row of weights and to each row of inputs. It leaves their product as
// it was, and spreads every outlier over at least half of a stretch. So one scale can serve a row of weights, or a
// stretch of inputs. isa/hadamard.h computes it.
#pragma once

#include "kernels.h"

namespace promptmill {

constexpr int kSpanInputs = 64;           // a row is padded to whole spans
constexpr int kMostStretchInputs = 1024;  // that are rotated together, and share a scale

// A group of inputs is two strands, which take its pairs in turn. Some CPUs sum a strand in 16 bits, and all must round
// alike. So its weights and its inputs have a greatest Euclidean length, in levels, and the product of the two fits.
// Rounding may add 4 to the weights' length, and adds up to 2 to the inputs'.
// A lone outlier becomes 16 equal magnitudes, which must be a whole level, or all would be rounded the same way.
// Values beyond 1e17 have no length as a float, and give NaN.
constexpr float kMostWeightLength = 4 * 52, kMostRoundedWeightLength = kMostWeightLength + 4, kMostInputLength = 4 * 38;

static inline int rotated_width(int inputs) { return round_up(inputs, kSpanInputs); }

// How many places one input is spread over. The rotation multiplies lengths by the square root of that.
static inline int spread_of(int stretch_inputs) { return 1 << (31 - __builtin_clz(stretch_inputs)); }
static inline float inverse_gain(int stretch_inputs) { return 1 / __builtin_sqrtf(spread_of(stretch_inputs)); }

// Without these, inputs that are all positive would add up to an outlier.
struct alignas(kCacheLineBytes) SignFlips {
  float signs[kMostStretchInputs] = {};

  constexpr SignFlips() {
    uint32_t state = 1;
    for (float& sign : signs) sign = (state = state * 1664525 + 1013904223) >> 31 ? -1 : 1;
  }
};
constexpr SignFlips kSignFlips;

}  // namespace promptmill
