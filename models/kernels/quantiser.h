#pragma once

#include <vector>

#include "kernels.h"

namespace promptmill {

// Rotates rows of weights as rotation.h says, and rounds them. The result is the same on every CPU.
class Quantiser {
 public:
  // The weights of the `guarded` inputs come out almost exact, the first one's most of all.
  Quantiser(int inputs, const std::vector<int>& guarded);

  // Writes a row's levels, offset by 128, and returns their scale. With `grids` it writes 4-bit values instead, and for
  // each group the two bytes that make levels of them: the step and the lowest level.
  float round(const float* weights, uint8_t* levels, uint8_t* grids) const;

 private:
  std::vector<float> rotated(const float* weights) const;

  int inputs_;
  std::vector<std::vector<float>> guarded_signs_;  // each guarded input alone, rotated
};

}  // namespace promptmill
