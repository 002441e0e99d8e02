#pragma once

#include "kernels.h"

namespace promptmill {

// One row's settings. models/ops/interface.py declares the same record for NumPy.
struct Draw {
  uint64_t stream;  // with `counter`, decides the random numbers
  int32_t counter;
  int32_t top_k;      // 0 keeps all
  float temperature;  // 0 is greedy
  float top_p;
  float min_p;
  int32_t mask;   // which of the step's masks applies, or -1
  int32_t token;  // the result, or -1 if no logit is finite
};

// Applies the temperature, then top-k, top-p and min-p, without sorting the vocabulary.
int sample(const Kernels& kernels, const float* logits, int count, const Draw& draw);

// log(sum(exp(logits))), which turns a logit into a log-probability.
float log_normalizer(const Kernels& kernels, const float* logits, int count);

}  // namespace promptmill
