// Rounds weights as they are packed.
#include "quantiser.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "rotation.h"

namespace promptmill {
namespace {

typedef float Four __attribute__((vector_size(16)));
constexpr int kFours = kGroupInputs / 4;
constexpr float kTopLevel = 15, kRounder = 0x1.8p23f;

float sum(Four x) { return (x[0] + x[1]) + (x[2] + x[3]); }

template <class To, class From>
To same_bits(From from) {
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

struct Fit {
  Grid grid;
  float explained;  // the weights' squares less the errors'
};

// `x` has a mean of 0.
Fit refit(const Four (&x)[kFours], Grid grid) {
  const float inverse = 1 / grid.scale, start = -grid.offset * inverse;
  Four levels = {}, squares = {}, products = {};
  for (Four part : x) {
    Four level = part * inverse + start;
    level = level > 0 ? level : 0;
    level = ((level < kTopLevel ? level : kTopLevel) + kRounder) - kRounder;
    levels += level, squares += level * level, products += level * part;
  }
  const float mean_level = sum(levels) / kGroupInputs, covariance = sum(products);
  const float scale = covariance / (sum(squares) - mean_level * sum(levels));
  return {{scale, -scale * mean_level}, scale * covariance};
}

// The error in one input's weight is a signed sum of all the errors in its span. Rounding a few near ties the other
// way cancels that sum, and hardly adds to the rest.
void cancel_error(const float* exact, float* rounded, int span, int input) {
  constexpr float kNearTie = 0.4f;
  auto sign = [input](int i) { return __builtin_parity(i & input) ? -1.0f : 1.0f; };
  float error = 0;
  for (int i = 0; i < span; ++i) error += sign(i) * (rounded[i] - exact[i]);
  for (int i = 0; i < span && std::abs(error) > 0.5f; ++i) {
    const float own = rounded[i] - exact[i], step = own > 0 ? -1 : 1;
    if (std::abs(own) > kNearTie && sign(i) * step * error < 0 && std::abs(rounded[i] + step) <= 127) {
      rounded[i] += step, error += sign(i) * step;
    }
  }
}

float longest_strand(const std::vector<float>& x) {
  float most = 0;
  for (size_t first = 0; first < x.size(); first += kGroupInputs) {
    Four parts[kFours], squares = {};
    std::memcpy(parts, &x[first], sizeof parts);
    for (Four part : parts) squares += part * part;
    most = std::max({most, squares[0] + squares[1], squares[2] + squares[3]});
  }
  return std::sqrt(most);
}

}  // namespace

// Tries grids of several spacings and shifts, refits each by least squares, and keeps the best.
Grid fit_grid(const float* weights) {
  Four x[kFours], total = {};
  std::memcpy(x, weights, sizeof x);
  for (Four part : x) total += part;
  const float mean = sum(total) / kGroupInputs;
  for (Four& part : x) part -= mean;
  const auto [lowest, highest] = std::minmax_element(weights, weights + kGroupInputs);
  const float range = *highest - *lowest, middle = *lowest + range / 2 - mean;

  Fit best{{range / kTopLevel, *lowest - mean}, 0};
  auto attempt = [&](Grid grid) {
    const Fit fit = refit(x, grid);
    if (fit.explained > best.explained) best = fit;  // never a NaN, which equal weights give
  };
  for (float steps : {14.4f, 14.8f, 15.2f, 15.6f, 16.0f, 16.5f}) {
    for (float shift : {-0.3f, 0.0f, 0.3f}) attempt({range / steps, middle - range / steps * (kTopLevel / 2 + shift)});
  }
  attempt(best.grid);
  return {best.grid.scale, best.grid.offset + mean};
}

float round_rotated(const float* weights, int inputs, const std::vector<int>& guarded, uint8_t* levels) {
  const int width = rotated_width(inputs), span = rotation_span(inputs);
  std::vector<float> x(width), next(width);
  for (int i = 0; i < inputs; ++i) x[i] = weights[i] * kSignFlips.signs[i & (span - 1)];
  // Sums of neighbours to the first half and differences to the second, log2(span) times over, is Hadamard's matrix.
  for (int size = 1; size < span; size *= 2, x.swap(next)) {
    for (int first = 0; first < width; first += span) {
      const float* from = &x[first];
      float *sums = &next[first], *differences = sums + span / 2;
      for (int i = 0; i < span / 2; ++i) sums[i] = from[2 * i] + from[2 * i + 1], differences[i] = from[2 * i] - from[2 * i + 1];
    }
  }
  int32_t peak_bits = 0;  // as integers, a NaN is the largest. It makes the scale NaN, which the sampler reports.
  for (float value : x) peak_bits = std::max(peak_bits, same_bits<int32_t>(value) & 0x7fffffff);
  const float scale = std::max({same_bits<float>(peak_bits) / 127, longest_strand(x) / kMostWeightLength, 1e-18f}), inverse = 1 / scale;
  std::vector<float>& rounded = next;
  for (int i = 0; i < width; ++i) x[i] *= inverse, rounded[i] = (x[i] + kRounder) - kRounder;
  for (int input : guarded) cancel_error(&x[input / span * span], &rounded[input / span * span], span, input % span);
  for (int i = 0; i < width; ++i) levels[i] = uint8_t(same_bits<uint32_t>(rounded[i] + kRounder) + 128);
  return scale / span;  // rotating both sides multiplies their product by the span
}

}  // namespace promptmill
