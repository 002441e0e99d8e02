// Chooses a row's experts. It reads that row alone, and a tie goes to the expert with the lower number.
#pragma once

#include "vector_math.h"

namespace promptmill {
namespace {

int first_largest(const float* values, int count) {
  int best = 0;
  for (int i = 1; i < count; ++i) best = values[i] > values[best] ? i : best;
  return best;
}

void route(const Routing& op, int row, float* scratch, int32_t* experts, float* shares) {
  const int count = op.logits.width;
  const float* logits = op.logits[row];
  const float peak = logits[first_largest(logits, count)];
  float *scores = scratch, *merits = scratch + count;
  const Floats totals = ordered_sum(count, [&](Floats sum, int i) INLINE_LAMBDA {
    Floats x = load_some(logits + i, count - i, -kInfinity);
    Floats score = op.sigmoid ? activated(x, Activation::sigmoid) : softmax_weight(x - peak);
    store_some(scores + i, count - i, score);
    return sum + score;
  });
  const float total = op.sigmoid ? 1 : totals[0];
  for (int i = 0; i < count; ++i) {
    scores[i] /= total;
    merits[i] = op.bias ? scores[i] + op.bias[i] : logits[i];
  }

  float chosen_total = 0;
  for (int rank = 0; rank < op.chosen; ++rank) {
    experts[rank] = first_largest(merits, count);
    merits[experts[rank]] = -kInfinity;
    chosen_total += shares[rank] = scores[experts[rank]];
  }
  for (int rank = 0; rank < op.chosen; ++rank) {
    if (op.normalised) shares[rank] /= chosen_total + op.epsilon;
    if (op.scales) shares[rank] *= op.scales[experts[rank]];
  }
}

}  // namespace
}  // namespace promptmill
