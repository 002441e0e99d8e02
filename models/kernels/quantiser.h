#pragma once

#include <vector>

#include "kernels.h"

namespace promptmill {

// A 4-bit weight is scale * level + offset.
struct Grid {
  float scale, offset;
};

// The grid that fits one group of weights with little squared error. It is the same on every CPU.
Grid fit_grid(const float* weights);

// Rotates one row of weights as rotation.h says, rounds it to levels that are offset by 128, and returns their scale.
// The weights of the `guarded` inputs come out almost exact. It is the same on every CPU.
float round_rotated(const float* weights, int inputs, const std::vector<int>& guarded, uint8_t* levels);

}  // namespace promptmill
