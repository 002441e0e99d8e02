// What each operation should give for one token and column, in double precision. It shares no code with the kernels.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <numeric>

#include "experts.h"
#include "rotation.h"

namespace promptmill::reference {

inline double norm(const Norm& op, int token, int column) {
  const float* x = op.x[token];
  double mean = 0, variance = 0;
  for (int i = 0; op.centered && i < op.span; ++i) mean += x[i] / op.span;
  for (int i = 0; i < op.span; ++i) variance += std::pow(x[i] - mean, 2) / op.span;
  return (x[column] - mean) / std::sqrt(variance + op.epsilon) * op.gain[column] + op.bias[column];
}

inline double rotary(const Rotary& op, int token, int column) {
  const int half = op.angles.width / 2, channel = column % op.head_width, pair = channel % half;
  if (channel >= 2 * half) return op.x[token][column];
  const double cosine = op.angles[token][pair], sine = op.angles[token][half + pair];
  const float* x = op.x[token] + column;
  return channel < half ? x[0] * cosine - x[half] * sine : x[0] * cosine + x[-half] * sine;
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

inline double text_attention(const TextAttention& op, const Run& text, int token, int column) {
  const int head = column / op.head_width, kv_start = head / (op.queries.width / op.keys.width) * op.head_width;
  double sum = 0, total = 0;
  for (int seen = std::max(text.first_token, token - op.before); seen < std::min(text.end_token, token + op.after + 1); ++seen) {
    double score = 0;
    for (int i = 0; i < op.head_width; ++i) score += op.queries[token][head * op.head_width + i] * op.keys[seen][kv_start + i];
    const double share = std::exp(score * op.scale + (op.bias.data ? op.bias[head][op.bias.width / 2 + token - seen] : 0));
    sum += share * op.values[seen][kv_start + column % op.head_width];
    total += share;
  }
  return sum / total;
}

// In the layout that models/ops/packing.py writes.
inline double weight(const char* panel, Format format, int slot, int input) {
  const int group = input / 32, i = input % 32;
  auto number = [](Half x) { return (x >> 15 ? -1 : 1) * std::ldexp(1 + (x & 1023) / 1024.0, (x >> 10 & 31) - 15); };
  if (format == Format::q4) {
    const auto* block = reinterpret_cast<const uint8_t*>(panel) + group * (32 * 16 + 64 * sizeof(Half));
    const Half* scales = reinterpret_cast<const Half*>(block + 32 * 16);
    return (block[(i / 4 * 16 + slot % 16) * 4 + i % 4] >> slot / 16 * 4 & 15) * number(scales[slot]) + number(scales[32 + slot]);
  }
  if (format == Format::q8) {
    const auto* block = reinterpret_cast<const uint8_t*>(panel) + group * (32 * 32 + 32 * sizeof(Half));
    const Half scale = reinterpret_cast<const Half*>(block + 32 * 32)[slot];
    return (block[(i / 4 * 32 + slot) * 4 + i % 4] - 128) * number(scale);
  }
  const uint32_t bits = uint32_t(reinterpret_cast<const Half*>(panel)[input * 32 + slot % 16 * 2 + slot / 16]) << 16;
  float value;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

// As `int8` takes a row with one scale: rotated, by the definition of Hadamard's matrix, and rounded. Its width is a power of two.
inline const std::vector<double>& rotated_and_rounded(const float* x, int width) {
  static std::map<std::vector<float>, std::vector<double>> known;  // emulation is slow
  std::vector<double>& row = known[{x, x + width}];
  if (!row.empty()) return row;
  row.resize(rotated_width(width));
  for (int i = 0; i < int(row.size()); ++i) {
    const int place = i / 64 * 64 + i % 4 * 16 + i % 64 / 4;
    for (int j = 0; j < width; ++j) row[i] += x[j] * kSignFlips.signs[j] * (__builtin_parity(place & j) ? -1 : 1) / std::sqrt(row.size());
  }
  double scale = 0;
  for (size_t i = 0; i < row.size(); i += 2) {
    double squares = 0;
    for (size_t j = i / 32 * 32 + i % 4; j < i / 32 * 32 + 32; j += 4) squares += row[j] * row[j] + row[j + 1] * row[j + 1];
    scale = std::max({scale, (std::abs(row[i]) + std::abs(row[i + 1])) / 127, std::sqrt(squares) / kMostInputLength});
  }
  for (double& value : row) value = std::round(value / scale) * scale;
  return row;
}

inline double dot(const char* panel, Format format, int slot, const float* x, int width) {
  double sum = 0;
  if (format != Format::int8) {
    for (int i = 0; i < width; ++i) sum += x[i] * weight(panel, format, slot, i);
    return sum;
  }
  const std::vector<double>& inputs = rotated_and_rounded(x, width);
  const auto* levels = reinterpret_cast<const uint8_t*>(panel) + 32 * sizeof(float);
  for (size_t i = 0; i < inputs.size(); ++i) sum += inputs[i] * (levels[(i / 4 * 32 + slot) * 4 + i % 4] - 128);
  return sum * reinterpret_cast<const float*>(panel)[slot];
}

inline double linear(const Linear& op, int token, int column) {
  const int panel_columns = op.gated ? 16 : 32, panel = column / panel_columns, slot = column % panel_columns;
  auto product = [&](int slot) {
    const double sum = dot(op.panels.data + panel * op.panels.bytes_each, op.panels.format, slot, op.x[token], op.x.width);
    return op.bias ? sum + op.bias[panel * 32 + slot] : sum;
  };
  double y = product(slot);
  if (op.activation == Activation::gelu || op.activation == Activation::rough_gelu) y *= (1 + std::erf(y / std::sqrt(2))) / 2;
  if (op.activation == Activation::silu) y /= 1 + std::exp(-y);
  if (op.gated) y *= product(slot + 16);
  return op.residual.data ? y + op.residual[token][column] : y;
}

// For a softmax router whose shares are normalised.
inline double experts(const Experts& op, int token, int column) {
  const float* logits = op.routing.logits[token];
  std::vector<int> ranked(op.expand.size());
  std::iota(ranked.begin(), ranked.end(), 0);
  std::stable_sort(ranked.begin(), ranked.end(), [&](int a, int b) { return logits[a] > logits[b]; });
  double sum = 0, total = 0;
  for (int rank = 0; rank < op.routing.chosen; ++rank) {
    const int expert = ranked[rank];
    std::vector<float> inner(op.inner_width);
    for (int i = 0; i < op.inner_width; ++i) inner[i] = linear({op.x, {}, {}, op.expand[expert], nullptr, op.activation, true}, token, i);
    const Linear shrink{{inner.data(), 0, op.inner_width}, {}, {}, op.shrink[expert], nullptr, Activation::identity, false};
    sum += std::exp(logits[expert]) * linear(shrink, 0, column);
    total += std::exp(logits[expert]);
  }
  return sum / total;
}

// With tanh as its activation.
inline double convolution(const Convolution& op, int token, int column) {
  double sum = 0;
  for (int back = 0; back < op.taps && back <= token; ++back) sum += op.x[token - back][column] * op.weights[op.taps - 1 - back][column];
  return std::tanh(sum);
}

// With one key head. An output column needs only its own column of the state.
inline double delta_rule(const DeltaRule& op, int token, int column) {
  const int head = column / op.value_width;
  std::vector<double> state(op.key_width);
  for (int t = 0; t <= token; ++t) {
    for (double& entry : state) entry *= std::pow(1 + std::exp(op.steps[t][head]), -op.rates[head]);
    const double error = op.values[t][column] - std::inner_product(state.begin(), state.end(), op.keys[t], 0.0);
    for (int i = 0; i < op.key_width; ++i) state[i] += op.keys[t][i] * error / (1 + std::exp(-op.strengths[t][head]));
  }
  return std::inner_product(state.begin(), state.end(), op.queries[token], 0.0);
}

}  // namespace promptmill::reference
