// Rounds the weights to grids of several spacings and shifts, refits each by least squares, and keeps the best.
#include "quantiser.h"

#include <algorithm>
#include <cstring>

namespace promptmill {
namespace {

typedef float Four __attribute__((vector_size(16)));
constexpr int kFours = kGroupInputs / 4;
constexpr float kTopLevel = 15, kRounder = 0x1.8p23f;

float sum(Four x) { return (x[0] + x[1]) + (x[2] + x[3]); }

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

}  // namespace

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

}  // namespace promptmill
