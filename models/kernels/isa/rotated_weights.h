// The groups of `int8` and `int4` weights. Columns<Group> reads either as 8-bit levels: a vector of outputs from each
// half of the panel.
#pragma once

#include "levels.h"

namespace promptmill {
namespace {

// The 8-bit level is step * value + lowest.
struct GroupNibbles {
  uint8_t values[kQuads][kHalfPanel][4];  // output j in the low 4 bits, output j + kHalfPanel in the high
  struct {
    uint8_t step, lowest;
  } grids[kHalfPanel][2];
};

template <class Group>
class Columns;

template <>
class Columns<GroupWeights> {
 public:
  INLINE Columns(const GroupWeights& group, int column) : group_(group), column_(column) {}

  INLINE Ints quads(int quad, int half) const { return weight_quads(group_, quad, column_ + half * kHalfPanel); }

 private:
  const GroupWeights& group_;
  const int column_;
};

template <>
class Columns<GroupNibbles> {
 public:
  INLINE Columns(const GroupNibbles& group, int column) : values_(group.values[0][column]) {
    const Words grids = load<Words>(group.grids[column]), halves[] = {(grids & 0xffff) | grids << 16, (grids & 0xffff0000) | grids >> 16};
    UNROLLED for (int half = 0; half < 2; ++half) {
      const ShortWords both = (ShortWords)halves[half];
      steps_[half] = both & 255, lowest_[half] = (both & 0xff00) | both >> 8;
    }
  }

  // No level exceeds a byte, so two can be computed as one 16-bit number.
  INLINE Ints quads(int quad, int half) const {
    const ShortWords values = load<ShortWords>(values_ + quad * sizeof GroupNibbles::values[0]) >> 4 * half & 0x0f0f;
    return (Ints)(values * steps_[half] + lowest_[half]) ^ kWeightOffsetBits;
  }

 private:
  const uint8_t* const values_;
  ShortWords steps_[2], lowest_[2];
};

}  // namespace
}  // namespace promptmill
