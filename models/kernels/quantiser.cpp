// Rounds weights as they are packed.
#include "quantiser.h"

#include <algorithm>
#include <cmath>

#include "isa/hadamard.h"  // as plain C++, so Floats has four lanes
#include "scalar_math.h"

namespace promptmill {
namespace {

constexpr int kGroupVectors = kGroupInputs / kLanes;
constexpr float kTopLevel = 127, kTopNibble = 15;

template <class Number>
Number whole(Number x) { return (x + kRounder) - kRounder; }

// The levels that a group's weights may take.
struct Grid {
  float step = 1, lowest = -kTopLevel, steps = 2 * kTopLevel;

  bool holds(float level) const { return lowest <= level && level <= lowest + step * steps; }
  Floats nearest(Floats x) const { return whole(minimum(maximum((x - lowest) * (1 / step), Floats{}), splat(steps))) * step + lowest; }
};

// Tries grids of 16 levels with several steps and shifts, moves each by its mean error, and keeps the best.
Grid fit_grid(const float* weights) {
  const auto [least, greatest] = std::minmax_element(weights, weights + kGroupInputs);
  const float middle = (*least + *greatest) / 2, usual_step = whole((*greatest - *least) / 15.3f);
  Grid best{1, -8, kTopNibble};  // if there is a NaN
  float least_error = kInfinity;
  for (float change : {0, -1, 1}) {
    const float step = std::clamp(usual_step + change, 1.0f, 16.0f);
    auto within_a_byte = [step](float lowest) { return std::clamp(whole(lowest), -kTopLevel, kTopLevel - step * kTopNibble); };
    for (float shift : {0.0f, -0.2f, 0.2f, -0.4f, 0.4f}) {
      const Grid grid{step, within_a_byte(middle - step * (kTopNibble / 2 + shift)), kTopNibble};
      Floats errors = {}, squares = {};
      for (int v = 0; v < kGroupVectors; ++v) {
        const Floats x = load<Floats>(weights + v * kLanes), error = x - grid.nearest(x);
        errors += error, squares += error * error;
      }
      const float total = lane_sum(errors)[0], move = within_a_byte(grid.lowest + total / kGroupInputs) - grid.lowest;
      const float error = lane_sum(squares)[0] + move * (move * kGroupInputs - 2 * total);
      if (error < least_error) least_error = error, best = {step, grid.lowest + move, kTopNibble};
    }
  }
  return best;
}

// The error in one input's weight is a signed sum of the errors in its stretch. Rounding a few near ties the other way
// cancels that sum, and hardly adds to the rest. It does so for the first `count` of the guarded inputs together.
void cancel_errors(const std::vector<float>& exact, const std::vector<Grid>& grids, const std::vector<std::vector<float>>& signs,
                   int count, std::vector<float>& rounded) {
  constexpr float kNearTie = 0.4f;
  std::vector<float> errors(count);
  for (int input = 0; input < count; ++input) {
    Floats sums = {};
    for (size_t i = 0; i < exact.size(); i += kLanes) sums += load<Floats>(&signs[input][i]) * (load<Floats>(&rounded[i]) - load<Floats>(&exact[i]));
    errors[input] = lane_sum(sums)[0];
  }
  for (size_t i = 0; i < exact.size(); ++i) {
    const Grid& grid = grids[i / kGroupInputs];
    const float own = rounded[i] - exact[i];
    if (!(std::abs(own) > kNearTie * grid.step)) continue;
    const float move = own > 0 ? -grid.step : grid.step;
    float growth = 0;  // of the errors' squares
    for (int input = 0; input < count; ++input) growth += signs[input][i] * move * (2 * errors[input] + signs[input][i] * move);
    if (growth >= 0 || !grid.holds(rounded[i] + move)) continue;
    rounded[i] += move;
    for (int input = 0; input < count; ++input) errors[input] += signs[input][i] * move;
  }
}

float longest_strand(const std::vector<float>& x) {
  float most = 0;
  for (size_t first = 0; first < x.size(); first += kGroupInputs) {
    Floats squares = {};
    for (int v = 0; v < kGroupVectors; ++v) squares += load<Floats>(&x[first + v * kLanes]) * load<Floats>(&x[first + v * kLanes]);
    most = std::max({most, squares[0] + squares[1], squares[2] + squares[3]});
  }
  return std::sqrt(most);
}

}  // namespace

Quantiser::Quantiser(int inputs, const std::vector<int>& guarded) : inputs_(inputs) {
  for (int input : guarded) {
    std::vector<float> alone(inputs);
    alone[input] = 1;
    guarded_signs_.push_back(rotated(alone.data()));
  }
}

// In the order of the inputs' levels: see isa/rotated_inputs.h.
std::vector<float> Quantiser::rotated(const float* weights) const {
  std::vector<float> row(rotated_width(inputs_));
  for (int first = 0; first < inputs_; first += kMostStretchInputs) {
    const RotatedStretch stretch(weights + first, inputs_ - first);
    const float *x = reinterpret_cast<const float*>(stretch.values), factor = inverse_gain(stretch.width);
    for (int span = 0; span < stretch.width; span += kSpanInputs) {
      for (int quad = 0; quad < kBlockFloats; ++quad) {
        for (int block = 0; block < kSpanBlocks; ++block) row[first + span + 4 * quad + block] = x[span + block * kBlockFloats + quad] * factor;
      }
    }
  }
  return row;
}

float Quantiser::round(const float* weights, uint8_t* levels, uint8_t* grid_bytes) const {
  const std::vector<float> x = rotated(weights);
  const int width = int(x.size());
  int32_t peak_bits = 0;  // as integers, a NaN is the largest. It makes the scale NaN, which the sampler reports.
  for (float value : x) peak_bits = std::max(peak_bits, same_bits<int32_t>(value) & 0x7fffffff);
  float scale = std::max({same_bits<float>(peak_bits) / kTopLevel, longest_strand(x) / kMostWeightLength, 1e-18f});

  std::vector<float> exact(width), rounded(width);
  std::vector<Grid> grids(width / kGroupInputs);
  for (;; scale *= 1.02f) {  // 4-bit rounding can make a strand too long
    for (int i = 0; i < width; ++i) exact[i] = x[i] * (1 / scale);
    for (int first = 0; first < width; first += kGroupInputs) {
      const Grid grid = grids[first / kGroupInputs] = grid_bytes ? fit_grid(&exact[first]) : Grid{};
      for (int i = first; i < first + kGroupInputs; i += kLanes) store(&rounded[i], grid.nearest(load<Floats>(&exact[i])));
    }
    for (int count = int(guarded_signs_.size()); count > 0; count /= 4) cancel_errors(exact, grids, guarded_signs_, count, rounded);
    if (!std::isfinite(scale) || longest_strand(rounded) <= kMostRoundedWeightLength) break;
  }

  for (int first = 0; first < width; first += kGroupInputs) {
    const Grid grid = grids[first / kGroupInputs];
    const float origin = grid_bytes ? grid.lowest : -128;
    for (int i = first; i < first + kGroupInputs; ++i) levels[i] = uint8_t(int((rounded[i] - origin) * (1 / grid.step) + 0.5f));
    if (grid_bytes) *grid_bytes++ = uint8_t(grid.step), *grid_bytes++ = uint8_t(grid.lowest + 128);
  }
  return scale;
}

}  // namespace promptmill
