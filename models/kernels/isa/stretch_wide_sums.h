// A stretch of rotated inputs, for CPUs that add products of bytes straight into 32 bits. See rotated.h.
#pragma once

#include "rotated_inputs.h"
#include "rotated_weights.h"
#include "weight_prefetch.h"

namespace promptmill {
namespace {

struct alignas(kCacheLineBytes) Stretch {
  float scales[kRotatedTileRows];
  int32_t starts[kRotatedTileRows];  // of the integer sums; they cancel the weights' offset

  static INLINE size_t bytes(int groups) { return sizeof(Stretch) + groups * kGroupInputs * kRotatedTileRows; }

  // The inputs follow as [run][row][input of the run].
  static INLINE size_t place(size_t group, int input, size_t row) {
    const size_t first = group * kGroupInputs, run = first / kRunInputs + input / kRunInputs;
    return sizeof(Stretch) + (run * kRotatedTileRows + row) * kRunInputs + first % kRunInputs + input % kRunInputs;
  }
  INLINE const int8_t* inputs(int group, int input, int row) const { return reinterpret_cast<const int8_t*>(this) + place(group, input, row); }

  INLINE void stage(const RotatedStretch& rotated, Floats inverse_scale, int row) {
    constexpr int kPieceInputs = kRunInputs < sizeof(Ints) ? kRunInputs : sizeof(Ints);
    Ints offsets = {};
    for (unsigned first = 0; first < unsigned(rotated.width); first += sizeof(Ints)) {
      const Quads quads = {rounded_quads(rotated, first, inverse_scale)};
      UNROLLED for (unsigned i = 0; i < sizeof(Ints); i += kPieceInputs) {
        char* piece = reinterpret_cast<char*>(this) + place((first + i) / kGroupInputs, (first + i) % kGroupInputs, row);
        memcpy(piece, reinterpret_cast<const char*>(quads) + i, kPieceInputs);
      }
      if (kDotsOffsetWeights) offsets = dot_quads(offsets, Quads{splat(kByteSignBits)}, quads);
    }
    starts[row] = -lane_sum(offsets)[0];
  }

#ifdef ISA_neon_i8mm
  // Each sum is two rows by two outputs. An odd last row is paired with whatever lies beside it.
  template <int R, class Weights>
  INLINE void dot(const Weights* weights, int column, int groups, WeightPrefetch& prefetch, Ints (&dots)[R][2]) const {
    Ints squares[(R + 1) / 2][2][2] = {};
    for (int group = 0; group < groups; ++group) {
      prefetch.advance();
      const Columns<Weights> columns(weights[group], column);
      _Pragma("GCC unroll 1") for (int run = 0; run < kGroupInputs / kRunInputs; ++run) {
        UNROLLED for (int half = 0; half < 2; ++half) {
          const Ints first = columns.quads(2 * run, half), second = columns.quads(2 * run + 1, half);
          const Ints low_outputs = {first[0], second[0], first[1], second[1]}, high_outputs = {first[2], second[2], first[3], second[3]};
          UNROLLED for (int row = 0; row < R; row += 2) {
            Ints(&pair)[2] = squares[row / 2][half];
            const Ints two_rows = load<Ints>(inputs(group, run * kRunInputs, row));
            pair[0] = dot_square(pair[0], two_rows, low_outputs), pair[1] = dot_square(pair[1], two_rows, high_outputs);
          }
        }
      }
    }
    UNROLLED for (int row = 0; row < R; ++row) {
      UNROLLED for (int half = 0; half < 2; ++half) {
        const Ints(&pair)[2] = squares[row / 2][half];
        const int at = row % 2 * 2;
        dots[row][half] = Ints{pair[0][at], pair[0][at + 1], pair[1][at], pair[1][at + 1]};
      }
    }
  }
#else
  template <int R, class Weights>
  INLINE void dot(const Weights* weights, int column, int groups, WeightPrefetch& prefetch, Ints (&dots)[R][2]) const {
    UNROLLED for (int row = 0; row < R; ++row) dots[row][0] = dots[row][1] = splat(starts[row]);
    for (int group = 0; group < groups; ++group) {
      prefetch.advance();
      const Columns<Weights> columns(weights[group], column);
      UNROLLED for (int quad = 0; quad < kQuads; ++quad) {
        const Quads first = {columns.quads(quad, 0)}, second = {columns.quads(quad, 1)};
        UNROLLED for (int row = 0; row < R; ++row) add_dots(first, second, inputs(group, 4 * quad, row), dots[row]);
      }
    }
  }
#endif
};

}  // namespace
}  // namespace promptmill
