#pragma once

#include <vector>

#include "kernels.h"

namespace promptmill {

struct Cpu;

// out = residual + the sum, over a row's chosen experts, of share * shrink(gated expand(x)).
struct Experts {
  Rows x, out, residual;
  Routing routing;
  std::vector<Panels> expand, shrink;  // one of each for every expert
  int inner_width;
  Activation activation;
};

void run_experts(Cpu& cpu, const Experts& op, int rows);

}  // namespace promptmill
