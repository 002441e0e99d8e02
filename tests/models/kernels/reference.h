// What each operation should give for one token and column, in double precision. It shares no code with the kernels.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>

#include "kernels.h"

namespace promptmill::reference {

inline double norm(const Norm& op, int token, int column) {
  const float* x = op.x[token];
  double mean = 0, variance = 0;
  for (int i = 0; op.centered && i < op.span; ++i) mean += x[i] / op.span;
  for (int i = 0; i < op.span; ++i) variance += std::pow(x[i] - mean, 2) / op.span;
  return (x[column] - mean) / std::sqrt(variance + op.epsilon) * op.gain[column] + op.bias[column];
}

inline double rotary(const Rotary& op, int token, int column) {
  const int half = op.angles.width / 2, pair = column % half;
  const double cosine = op.angles[token][pair], sine = op.angles[token][half + pair];
  const float* x = op.x[token] + column;
  return column % (2 * half) < half ? x[0] * cosine - x[half] * sine : x[0] * cosine + x[-half] * sine;
}

inline double attention(const Attention& op, int token, int column) {
  const int head = column / op.head_width, kv_start = head / op.queries_per_kv_head * op.head_width;
  double sum = 0, total = 0;
  for (int seen = std::max(0, token + 1 - op.window); seen <= token; ++seen) {
    double score = 0;
    for (int i = 0; i < op.head_width; ++i) score += op.queries[token][head * op.head_width + i] * op.keys[seen][kv_start + i];
    const double share = std::exp(score * op.scale);
    sum += share * op.values[seen][kv_start + column % op.head_width];
    total += share;
  }
  return sum / total;
}

// In the layout that models/ops/packing.py writes.
inline double weight(const char* panel, bool int8, int slot, int input) {
  const int group = input / 32, i = input % 32;
  if (int8) {
    const auto* block = reinterpret_cast<const uint8_t*>(panel) + group * (32 * 32 + 32 * sizeof(Half));
    const Half scale = reinterpret_cast<const Half*>(block + 32 * 32)[slot];
    return (block[(i / 4 * 32 + slot) * 4 + i % 4] - 128) * std::ldexp(1 + (scale & 1023) / 1024.0, (scale >> 10) - 15);
  }
  const uint32_t bits = uint32_t(reinterpret_cast<const Half*>(panel)[input * 32 + slot % 16 * 2 + slot / 16]) << 16;
  float value;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

inline double linear(const Linear& op, bool int8, int token, int column) {
  const int panel_columns = op.gated ? 16 : 32, panel = column / panel_columns, slot = column % panel_columns;
  auto product = [&](int slot) {
    double sum = op.bias[panel * 32 + slot];
    for (int i = 0; i < op.x.width; ++i) sum += op.x[token][i] * weight(op.weights + panel * op.panel_bytes, int8, slot, i);
    return sum;
  };
  double y = product(slot);
  if (op.activation == Activation::gelu) y *= (1 + std::erf(y / std::sqrt(2))) / 2;
  if (op.activation == Activation::silu) y /= 1 + std::exp(-y);
  if (op.gated) y *= product(slot + 16);
  return op.residual.data ? y + op.residual[token][column] : y;
}

}  // namespace promptmill::reference
