// Kernels that work on one row at a time.
#pragma once

#include "vector_math.h"

namespace promptmill {
namespace {

void norm_span(const Norm& op, const float* x, float* out) {
  const int span = op.span;
  const float *gain = op.gain, *bias = op.bias;
  Floats mean = {};
  if (op.centered) mean = ordered_sum(span, [=](Floats sum, int i) INLINE_LAMBDA { return sum + load_some(x + i, span - i); }) / float(span);
  const Floats squares = ordered_sum(span, [=](Floats sum, int i) INLINE_LAMBDA {
    const Floats deviation = load_some(x + i, span - i, mean[0]) - mean;
    return multiply_add(deviation, deviation, sum);
  });
  float inverse_rms = 1 / __builtin_sqrtf(squares[0] / span + op.epsilon);
  for (int i = 0; i < span; i += kLanes) {
    fetch_ahead_of(x + i);
    Floats y = (load_some(x + i, span - i) - mean) * inverse_rms * load_some(gain + i, span - i);
    store_some(out + i, span - i, bias ? y + load_some(bias + i, span - i) : y);
  }
}

void norm(const Norm& op, int row) {
  for (int column = 0; column < op.x.width; column += op.span) norm_span(op, op.x[row] + column, op.out[row] + column);
}

// Channel i of a head turns together with channel i + half.
void rotary(const Rotary& op, int row, int angle_row) {
  const int half = op.angles.width / 2;
  const float *cosines = op.angles[angle_row], *sines = cosines + half;
  for (int head = 0; head < op.x.width; head += op.head_width) {
    const float* x = op.x[row] + head;
    float* out = op.out[row] + head;
    for (int i = 0; i < half; i += kLanes) {
      fetch_ahead_of(x + i), fetch_ahead_of(x + half + i);
      Floats first = load_some(x + i, half - i), second = load_some(x + half + i, half - i);
      Floats cosine = load_some(cosines + i, half - i), sine = load_some(sines + i, half - i);
      store_some(out + i, half - i, first * cosine - second * sine);
      store_some(out + half + i, half - i, second * cosine + first * sine);
    }
    if (op.head_width > 2 * half) memcpy(out + 2 * half, x + 2 * half, (op.head_width - 2 * half) * sizeof(float));
  }
}

void activate(const float* x, float* out, int width, Activation activation) {
  for (int i = 0; i < width; i += kLanes) store_some(out + i, width - i, activated(load_some(x + i, width - i), activation));
}

void mask_logits(float* logits, int count, const uint32_t* allowed) {
  const Ints lane_bits = splat(1) << lane_numbers();
  for (int i = 0; i < count; i += kLanes) {
    Ints keep = (splat(int32_t(allowed[i / 32] >> i % 32)) & lane_bits) != 0;
    store_some(logits + i, count - i, select(keep, load_some(logits + i, count - i), splat(-kInfinity)));
  }
}

void block_maxima(const float* logits, int count, float* maxima) {
  for (int block = 0; block < count; block += kLogitBlock) {
    Floats peak = splat(-kInfinity);
    UNROLLED for (int i = 0; i < kLogitBlock; i += kLanes) {
      fetch_ahead_of(logits + block + i);
      peak = maximum(load_some(logits + block + i, count - block - i, -kInfinity), peak);
    }
    *maxima++ = lane_maximum(peak)[0];
  }
}

void block_masses(const float* logits, int count, float peak, float sharpness, float floor, float* masses) {
  for (int block = 0; block < count; block += kLogitBlock) {
    *masses++ = ordered_sum(kLogitBlock, [=](Floats sum, int i) INLINE_LAMBDA {
      Floats x = load_some(logits + block + i, count - block - i, -kInfinity);
      return sum + select(x > floor, softmax_weight((x - peak) * sharpness), Floats{});
    })[0];
  }
}

}  // namespace
}  // namespace promptmill
