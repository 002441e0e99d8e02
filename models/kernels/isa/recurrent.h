// Layers that carry a state from token to token. A prompt goes through them one token at a time, as an answer does,
// so where a step or a run ends changes no bit.
#pragma once

#include "vector_math.h"

namespace promptmill {
namespace {

constexpr int kStripVectors = kStripColumns / kLanes;

void convolve(const Convolution& op, const Run& run, int first_column, int end_column) {
  const int kept = op.taps - 1, width = op.x.width;
  auto input = [&](int token, int column) {
    if (token >= run.first_token) return load_some(op.x[token] + column, end_column - column);
    if (run.source < 0) return Floats{};
    return load_some(op.states[run.source] + (token - run.first_token + kept) * width + column, end_column - column);
  };
  for (int token = run.first_token; token < run.end_token; ++token) {
    for (int column = first_column; column < end_column; column += kLanes) {
      Floats sum = {};
      for (int tap = 0; tap < op.taps; ++tap) {
        sum = multiply_add(input(token - kept + tap, column), load_some(op.weights[tap] + column, end_column - column), sum);
      }
      store_some(op.out[token] + column, end_column - column, activated(sum, op.activation));
    }
  }
  for (int row = 0; row < kept; ++row) {  // oldest first, as the source may be the target
    for (int column = first_column; column < end_column; column += kLanes) {
      store_some(op.states[run.target] + row * width + column, end_column - column, input(run.end_token - kept + row, column));
    }
  }
}

void advance_strip(const DeltaRule& op, const Run& run, int value_head, int strip, Upcoming upcoming) {
  const int strip_floats = op.key_width * kStripColumns, columns = op.value_width - strip * kStripColumns;
  const int offset = (value_head * ceil_div(op.value_width, kStripColumns) + strip) * strip_floats;
  const int key_column = value_head / (op.steps.width * op.key_width / op.keys.width) * op.key_width;
  const int value_column = value_head * op.value_width + strip * kStripColumns;
  float* state = op.states[run.target] + offset;
  if (run.source < 0) memset(state, 0, strip_floats * sizeof(float));
  const float* before = run.source < 0 ? state : op.states[run.source] + offset;
  if (run.first_token == run.end_token) memmove(state, before, strip_floats * sizeof(float));

  for (int token = run.first_token; token < run.end_token; ++token, before = state) {
    const float *query = op.queries[token] + key_column, *key = op.keys[token] + key_column;
    const Floats decay = softmax_weight(-op.rates[value_head] * softplus(splat(op.steps[token][value_head])));
    const Floats strength = activated(splat(op.strengths[token][value_head]), Activation::sigmoid);
    Floats recalled[kStripVectors] = {}, correction[kStripVectors], result[kStripVectors] = {};
    for (int channel = 0; channel < op.key_width; ++channel) {
      upcoming.fetch(2);
      UNROLLED for (int v = 0; v < kStripVectors; ++v) {
        recalled[v] = multiply_add(load<Floats>(before + channel * kStripColumns + v * kLanes), splat(key[channel]), recalled[v]);
      }
    }
    UNROLLED for (int v = 0; v < kStripVectors; ++v) {
      Floats value = load_some(op.values[token] + value_column + v * kLanes, columns - v * kLanes);
      correction[v] = (value - recalled[v] * decay) * strength;
    }
    for (int channel = 0; channel < op.key_width; ++channel) {
      upcoming.fetch(2);
      UNROLLED for (int v = 0; v < kStripVectors; ++v) {
        const int at = channel * kStripColumns + v * kLanes;
        Floats after = multiply_add(correction[v], splat(key[channel]), load<Floats>(before + at) * decay);
        store(state + at, after);
        result[v] = multiply_add(after, splat(query[channel]), result[v]);
      }
    }
    UNROLLED for (int v = 0; v < kStripVectors; ++v) {
      store_some(op.out[token] + value_column + v * kLanes, columns - v * kLanes, result[v]);
    }
  }
}

}  // namespace
}  // namespace promptmill
