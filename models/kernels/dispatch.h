#pragma once

#include <vector>

#include "kernels.h"

namespace promptmill {

// The instruction sets that this CPU can run, fastest first.
std::vector<const Kernels*> supported_kernels();

}  // namespace promptmill
