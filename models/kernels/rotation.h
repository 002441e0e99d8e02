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
