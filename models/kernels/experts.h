#pragma once

#include <functional>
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

// The weights that a thread will read next, which it fetches while it waits for the others.
using Following = std::function<Upcoming(int thread)>;

void run_experts(Cpu& cpu, const Experts& op, int rows, const Following& following);

}  // namespace promptmill
