#include "sampler.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "scalar_math.h"

namespace promptmill {
namespace {

constexpr int kMostRejections = 64;

// SplitMix64, started at a point that the stream and counter decide.
class Random {
 public:
  explicit Random(const Draw& draw) : state_(scramble(draw.stream + kGolden * uint64_t(draw.counter))) {}
  double uniform() { return double(scramble(state_ += kGolden) >> 11) * 0x1p-53; }

 private:
  static constexpr uint64_t kGolden = 0x9e3779b97f4a7c15;
  static uint64_t scramble(uint64_t x) {
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
    x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
    return x ^ (x >> 31);
  }
  uint64_t state_;
};

double total_of(const std::vector<float>& weights) { return std::accumulate(weights.begin(), weights.end(), 0.0); }

int pick_by_weight(const std::vector<float>& weights, Random& random) {
  double remaining = random.uniform() * total_of(weights);
  int picked = 0;
  for (size_t i = 0; i < weights.size() && remaining >= 0; ++i) {
    if (weights[i] > 0) picked = int(i), remaining -= weights[i];
  }
  return picked;
}

// One row of logits, summarised by the largest of each block.
class Distribution {
 public:
  Distribution(const Kernels& kernels, const float* logits, int count, float temperature)
      : kernels_(kernels), logits_(logits), count_(count), sharpness_(1 / temperature), maxima_(ceil_div(count, kLogitBlock)) {
    kernels.block_maxima(logits, count, maxima_.data());
    auto best_block = std::max_element(maxima_.begin(), maxima_.end());
    peak = *best_block;
    likeliest = int(std::find(logits + (best_block - maxima_.begin()) * kLogitBlock, logits + count, peak) - logits);
  }

  float peak;
  int likeliest;

  std::vector<float> block_masses(float floor) const {
    std::vector<float> masses(maxima_.size());
    kernels_.block_masses(logits_, count_, peak, sharpness_, floor, masses.data());
    return masses;
  }

  int sample_top_k(const Draw& draw, Random& random) const {
    std::vector<int> tokens = top_tokens(draw.top_k);
    std::vector<float> weights;
    weights.reserve(tokens.size());
    for (int token : tokens) weights.push_back(weight_of(token));
    double nucleus = draw.top_p * total_of(weights), before = weights[0];
    size_t kept = 1;
    while (kept < weights.size() && before < nucleus && weights[kept] >= draw.min_p) before += weights[kept++];
    weights.resize(kept);
    return tokens[pick_by_weight(weights, random)];
  }

  // A draw is in the top-p nucleus if the likelier tokens do not fill it. If it is not, neither is anything less
  // likely, so the next draw is made from the likelier tokens alone.
  int sample_all(const Draw& draw, Random& random) const {
    float floor = std::nextafter(peak + float(portable_log(draw.min_p)) / sharpness_, -INFINITY);
    std::vector<float> masses = block_masses(floor);
    if (draw.top_p >= 1) return pick_above(floor, masses, random);
    double nucleus = draw.top_p * total_of(draw.min_p > 0 ? block_masses(-INFINITY) : masses);
    for (int attempt = 0; attempt < kMostRejections; ++attempt) {
      int token = pick_above(floor, masses, random);
      floor = logits_[token];
      if (floor == peak) return token;
      masses = block_masses(floor);
      if (total_of(masses) < nucleus) return token;
    }
    return likeliest;
  }

 private:
  float weight_of(int token) const { return portable_exp((logits_[token] - peak) * sharpness_); }
  int block_end(int block) const { return std::min(count_, (block + 1) * kLogitBlock); }

  int pick_above(float floor, const std::vector<float>& masses, Random& random) const {
    int block = pick_by_weight(masses, random), first = block * kLogitBlock;
    std::vector<float> weights;
    weights.reserve(kLogitBlock);
    for (int token = first; token < block_end(block); ++token) weights.push_back(logits_[token] > floor ? weight_of(token) : 0);
    return first + pick_by_weight(weights, random);
  }

  // The k likeliest tokens and any that tie with the last, likeliest first.
  std::vector<int> top_tokens(size_t k) const {
    float bound = -INFINITY;  // k blocks reach this, so the k likeliest tokens do too
    if (k <= maxima_.size()) {
      std::vector<float> ranked = maxima_;
      std::nth_element(ranked.begin(), ranked.begin() + (k - 1), ranked.end(), std::greater<float>());
      bound = ranked[k - 1];
    }
    std::vector<int> tokens;
    tokens.reserve(2 * k);
    for (int block = 0; block < int(maxima_.size()); ++block) {
      if (maxima_[block] < bound) continue;
      for (int token = block * kLogitBlock, end = block_end(block); token < end; ++token) {
        if (logits_[token] >= bound && logits_[token] > -INFINITY) tokens.push_back(token);
      }
    }
    auto likelier = [this](int a, int b) { return logits_[a] > logits_[b] || (logits_[a] == logits_[b] && a < b); };
    if (tokens.size() > k) {
      std::nth_element(tokens.begin(), tokens.begin() + (k - 1), tokens.end(), likelier);
      float last = logits_[tokens[k - 1]];
      tokens.erase(std::remove_if(tokens.begin() + k, tokens.end(), [&](int token) { return logits_[token] < last; }), tokens.end());
    }
    std::sort(tokens.begin(), tokens.end(), likelier);
    return tokens;
  }

  const Kernels& kernels_;
  const float* logits_;
  int count_;
  float sharpness_;
  std::vector<float> maxima_;
};

}  // namespace

int sample(const Kernels& kernels, const float* logits, int count, const Draw& draw) {
  Distribution distribution(kernels, logits, count, draw.temperature);
  if (!std::isfinite(distribution.peak)) return -1;
  if (draw.temperature == 0) return distribution.likeliest;
  Random random(draw);
  return draw.top_k > 0 && draw.top_k < count ? distribution.sample_top_k(draw, random) : distribution.sample_all(draw, random);
}

float log_normalizer(const Kernels& kernels, const float* logits, int count) {
  Distribution distribution(kernels, logits, count, 1);
  return distribution.peak + float(portable_log(total_of(distribution.block_masses(-INFINITY))));
}

}  // namespace promptmill
