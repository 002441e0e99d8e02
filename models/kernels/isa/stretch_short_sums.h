// A stretch of rotated inputs, for x86 CPUs without VNNI. See rotated.h.
//
// These add products in 16 bits, and widening a sum costs as much as a product. So a whole strand (rotation.h) is
// summed first. No dot product exceeds the product of its two sides' lengths, and both are limited, so the sum
// fits in the end, though it may wrap round on the way.
#pragma once

#include "rotated_inputs.h"
#include "rotated_weights.h"
#include "weight_prefetch.h"

namespace promptmill {
namespace {

struct alignas(kCacheLineBytes) Stretch {
  struct Inputs {
    int8_t levels[kQuads][4];
    int16_t starts[2];  // of the two strands' sums; they cancel the weights' offset
  };
  typedef Inputs Group[kRotatedTileRows];

  float scales[kRotatedTileRows];

  static INLINE size_t bytes(int groups) { return round_up(sizeof(Stretch) + groups * sizeof(Group), kCacheLineBytes); }

  INLINE void stage(const RotatedStretch& rotated, Floats inverse_scale, int row) {
    for (int first = 0; first < rotated.width; first += sizeof(Ints)) {
      const Ints quads = rounded_quads(rotated, first, inverse_scale);
      const Ints offsets = fold_lanes<kQuads / 2>(pair_dots(splat(kByteSignBits), quads), [](Ints a, Ints b) { return add_shorts(a, b); });
      const Ints starts = (Ints)-(ShortWords)offsets;
      UNROLLED for (int lane = 0; lane < kLanes; lane += kQuads) {
        Inputs& inputs = reinterpret_cast<Group*>(this + 1)[first / kGroupInputs + lane / kQuads][row];
        memcpy(inputs.levels, reinterpret_cast<const char*>(&quads) + 4 * lane, sizeof inputs.levels);
        store(inputs.starts, starts[lane]);
      }
    }
  }

  template <int R, class Weights>
  INLINE void dot(const Weights* weights, int column, int groups, WeightPrefetch& prefetch, Ints (&dots)[R][2]) const {
    UNROLLED for (int row = 0; row < R; ++row) dots[row][0] = dots[row][1] = Ints{};
    for (int group = 0; group < groups; ++group) {
      prefetch.advance();
      const Group& inputs = reinterpret_cast<const Group*>(this + 1)[group];
      const Columns<Weights> columns(weights[group], column);
      Ints sums[R][2];
      UNROLLED for (int row = 0; row < R; ++row) sums[row][0] = sums[row][1] = splat(load<int32_t>(inputs[row].starts));
      UNROLLED for (int quad = 0; quad < kQuads; ++quad) {
        const Ints first = columns.quads(quad, 0), second = columns.quads(quad, 1);
        UNROLLED for (int row = 0; row < R; ++row) {
          const Ints levels = splat(load<int32_t>(inputs[row].levels[quad]));
          add_both(sums[row], pair_dots(first, levels), pair_dots(second, levels));
        }
      }
      UNROLLED for (int row = 0; row < R; ++row) {
        UNROLLED for (int half = 0; half < 2; ++half) add_in_memory(dots[row][half], widen_sums(sums[row][half]));
      }
    }
  }

 private:
  // The registers are for `sums`. Left to itself, GCC keeps a second copy of each total, which costs a tenth of the speed.
  static INLINE void add_in_memory(Ints& total, Ints more) { asm("vpaddd %0, %1, %1\n\tvmovups %1, %0" : "+m"(total), "+v"(more)); }

  // Both products are issued before either sum, which is 3% faster on Zen 3 than the compiler's order.
  static INLINE void add_both(Ints (&sums)[2], Ints first, Ints second) {
    keep_in_register(first), keep_in_register(second);
    keep_in_register(sums[0] = add_shorts(sums[0], first)), keep_in_register(sums[1] = add_shorts(sums[1], second));
  }
};

}  // namespace
}  // namespace promptmill
