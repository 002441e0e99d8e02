#pragma once

#include "kernels.h"

namespace promptmill {

// A 4-bit weight is scale * level + offset.
struct Grid {
  float scale, offset;
};

// The grid that fits one group of weights with little squared error. It is the same on every CPU.
Grid fit_grid(const float* weights);

}  // namespace promptmill
