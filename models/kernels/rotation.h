// The rotation that `int8` applies to each row of weights and to each row of inputs. It leaves their product as it
// was, and spreads every outlier over a whole span, so that one scale can serve a row of weights, or a long
// stretch of inputs.
//
// Each span of a row has its signs flipped by a fixed pattern, and is multiplied by a Hadamard matrix. Without the
// flips, inputs that are all positive would add up to an outlier.
#pragma once

#include "kernels.h"

namespace promptmill {

constexpr int kLeastSpan = 64, kMostSpan = 256;

// A group of inputs is two strands, which take its pairs in turn. Some CPUs sum a strand in 16 bits, so its weights and
// its inputs have a greatest Euclidean length, in levels. Rounding adds up to 3 to each, and their product fits.
// A lone outlier becomes 16 equal magnitudes, which must be a whole level, or all would be rounded the same way.
// Values beyond 1e18 have no length as a float, and give NaN.
constexpr float kMostWeightLength = 4 * 52, kMostInputLength = 4 * 38;

static inline int rotated_width(int inputs) { return round_up(inputs, kLeastSpan); }

// The largest power of two that divides the row.
static inline int rotation_span(int inputs) { return smaller(kMostSpan, rotated_width(inputs) & -rotated_width(inputs)); }

struct alignas(kCacheLineBytes) SignFlips {
  float signs[kMostSpan] = {};

  constexpr SignFlips() {
    uint32_t state = 1;
    for (float& sign : signs) sign = (state = state * 1664525 + 1013904223) >> 31 ? -1 : 1;
  }
};
constexpr SignFlips kSignFlips;

}  // namespace promptmill
