// Applies the rotation of rotation.h to a row.
#pragma once

#include "../rotation.h"
#include "vector_math.h"

namespace promptmill {
namespace {

template <int Distance = 1>
INLINE Floats hadamard_of_lanes(Floats x) {
  x = multiply_add(x, select((lane_numbers() & Distance) != 0, splat(-1.0f), splat(1.0f)), swap_lanes<Distance>(x));
  if constexpr (2 * Distance < kLanes) return hadamard_of_lanes<2 * Distance>(x);
  return x;
}

INLINE void butterfly(Floats& first, Floats& second) {
  const Floats sum = first + second;
  second = first - second, first = sum;
}

template <int Span>
INLINE void rotate_span(const float* x, int available, Floats* rotated) {
  constexpr int kVectors = Span / kLanes;
  Floats parts[kVectors];
  UNROLLED for (int v = 0; v < kVectors; ++v) {
    const bool may_be_ragged = (v + 1) * kLanes > Span - kLeastSpan && available < Span;
    Floats part = may_be_ragged ? load_some(x + v * kLanes, available - v * kLanes) : load<Floats>(x + v * kLanes);
    parts[v] = hadamard_of_lanes(part * load<Floats>(kSignFlips.signs + v * kLanes));
  }
  UNROLLED for (int step = 0; step < __builtin_ctz(kVectors); ++step) {
    UNROLLED for (int v = 0; v < kVectors; ++v) {
      if (!(v >> step & 1)) butterfly(parts[v], parts[v + (1 << step)]);
    }
  }
  UNROLLED for (int v = 0; v < kVectors; ++v) rotated[v] = parts[v];
}

template <int Span = kMostSpan>
void rotate(const float* x, int width, Floats* rotated) {
  if constexpr (Span > kLeastSpan) {
    if (rotation_span(width) < Span) return rotate<Span / 2>(x, width, rotated);
  }
  for (int first = 0; first < width; first += Span) rotate_span<Span>(x + first, width - first, rotated + first / kLanes);
}

}  // namespace
}  // namespace promptmill
