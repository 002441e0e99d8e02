// The rotation of rotation.h: fixed sign flips, a Hadamard transform within each block, and then passes across blocks.
//
// A pass takes one block from each of 4 (or 2) equal parts, and puts their sums and differences side by side. For a power
// of two that comes to Hadamard's matrix, and for any other number of spans it is still a rotation.
#pragma once

#include "../rotation.h"
#include "vector_math.h"

namespace promptmill {
namespace {

constexpr int kSpanBlocks = kSpanInputs / kBlockFloats;

INLINE void butterfly(Floats& first, Floats& second) {
  const Floats sum = first + second;
  second = first - second, first = sum;
}

// Between the `Count` vectors that lie `Stride` apart.
template <int Count, int Stride>
INLINE void hadamard_of_vectors(Floats* x) {
  UNROLLED for (int distance = 1; distance < Count; distance *= 2) {
    UNROLLED for (int v = 0; v < Count; ++v) {
      if (!(v & distance)) butterfly(x[v * Stride], x[(v + distance) * Stride]);
    }
  }
}

template <int Distance = 1>
INLINE Floats hadamard_of_lanes(Floats x) {
  x = exact_multiply_add(x, select((lane_numbers() & Distance) != 0, splat(-1.0f), splat(1.0f)), swap_lanes<Distance>(x));
  if constexpr (2 * Distance < kLanes) return hadamard_of_lanes<2 * Distance>(x);
  return x;
}

// fetch(block, vectors) gives a block of the source.
template <int Parts, class Fetch>
INLINE void pass_across_blocks(int blocks, Fetch fetch, Floats* to) {
  const int part_blocks = blocks / Parts;
  for (int block = 0; block < part_blocks; ++block, to += Parts * kBlockVectors) {
    Floats x[Parts * kBlockVectors];
    UNROLLED for (int part = 0; part < Parts; ++part) fetch(block + part * part_blocks, x + part * kBlockVectors);
    UNROLLED for (int v = 0; v < kBlockVectors; ++v) hadamard_of_vectors<Parts, kBlockVectors>(x + v);
    UNROLLED for (int v = 0; v < Parts * kBlockVectors; ++v) to[v] = x[v];
  }
}

// It spreads an input over one span. `width` is a whole number of them.
INLINE void begin_rotation(const float* x, int width, Floats* to) {
  pass_across_blocks<kSpanBlocks>(width / kBlockFloats, [x](int block, Floats* vectors) INLINE_LAMBDA {
    UNROLLED for (int v = 0; v < kBlockVectors; ++v) {
      const int first = block * kBlockFloats + v * kLanes;
      vectors[v] = hadamard_of_lanes(load<Floats>(x + first) * load<Floats>(kSignFlips.signs + first));
    }
    hadamard_of_vectors<kBlockVectors, 1>(vectors);
  }, to);
}

class RotatedStretch {
 public:
  // It takes up to kMostStretchInputs of the `available` ones.
  INLINE RotatedStretch(const float* x, int available) : width(rotated_width(smaller(available, kMostStretchInputs))) {
    Floats *from = buffers_[0], *to = buffers_[1];
    if (available < width) {
      memcpy(memset(to, 0, width * sizeof(float)), x, available * sizeof(float));
      x = reinterpret_cast<float*>(to);
    }
    begin_rotation(x, width, from);
    for (int left = spread_of(width) / kSpanInputs; left > 1; left /= 4) {
      auto fetch = [from](int block, Floats* vectors) INLINE_LAMBDA {
        UNROLLED for (int v = 0; v < kBlockVectors; ++v) vectors[v] = from[block * kBlockVectors + v];
      };
      left > 2 ? pass_across_blocks<4>(width / kBlockFloats, fetch, to) : pass_across_blocks<2>(width / kBlockFloats, fetch, to);
      Floats* const spent = from;
      from = to, to = spent;
    }
    values = from;
  }

  const int width;
  const Floats* values;

 private:
  Floats buffers_[2][kMostStretchInputs / kLanes];
};

}  // namespace
}  // namespace promptmill
