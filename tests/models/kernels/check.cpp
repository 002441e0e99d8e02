// Runs one transformer block on random weights with the fastest kernel that the CPU has. It needs no Python, so it can
// be cross-compiled and run under emulation. It fails unless that kernel is the one named, and agrees with
// reference.h and with the plain kernel.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <deque>
#include <numeric>
#include <random>

#include "dispatch.h"
#include "program.h"
#include "reference.h"
#include "rotation.h"
#include "sampler.h"

using namespace promptmill;

namespace {

constexpr int kTokens = 45, kWidth = 90, kInner = 239, kHeadWidth = 24, kHeads = 6, kKvHeads = 2, kVocabulary = 333;
constexpr int kQueryWidth = kHeads * kHeadWidth, kKvWidth = kKvHeads * kHeadWidth;

double relative_error(const std::vector<float>& got, const std::vector<float>& expected) {
  double error = 0, size = 0;
  for (size_t i = 0; i < got.size(); ++i) error += std::pow(got[i] - expected[i], 2), size += std::pow(expected[i], 2);
  return std::sqrt(error / size);
}

class Block {
 public:
  Block(const Kernels& kernels, Format format, int threads) : cpu_(kernels, threads), program_(cpu_), format_(format) {
    tokens_ = random_rows(kWidth), input_ = random_rows(kWidth);
    Rows normed = random_rows(kWidth), turned = random_rows(kQueryWidth + kKvWidth), mixed = random_rows(kQueryWidth);
    const Norm norm{input_, normed, random_rows(kWidth).data, random_rows(kWidth).data, kWidth, 1e-5f, true};
    program_.norm(norm);
    expect(normed, [=](int token, int column) { return reference::norm(norm, token, column); });
    Rows projected = linear(normed, kQueryWidth + 2 * kKvWidth);
    const Rotary rotary{columns(projected, 0, turned.width), turned, random_rows(kHeadWidth - 6), kHeadWidth};
    program_.rotary(rotary);
    expect(turned, [=](int token, int column) { return reference::rotary(rotary, token, column); });
    attend(columns(turned, 0, kQueryWidth), columns(turned, kQueryWidth, kKvWidth), columns(projected, turned.width, kKvWidth),
           mixed, kHeadWidth, /*level_bytes=*/2);
    Rows merged = linear(mixed, kWidth, Activation::gelu, false, input_);
    logits_ = linear(linear(merged, kInner, Activation::silu, true), kVocabulary);
    recurrent(input_), experts(input_);
    if (format == Format::q8) {  // which is held to the tolerance of 8 bits
      side_results_.push_back(random_rows(64));
      attend(columns(input_, 0, 64), columns(input_, 13, 64), columns(input_, 26, 64), side_results_.back(), 64, /*level_bytes=*/1);
    }
  }

  std::vector<float> logits(int chunk_tokens) {
    std::vector<float> all, beside;
    for (int first = 0; first < kTokens; first += chunk_tokens) {
      const int count = std::min(chunk_tokens, kTokens - first);
      std::vector<int32_t> positions(count), tables(count);
      std::iota(positions.begin(), positions.end(), first);
      std::copy_n(tokens_[first], count * kWidth, input_.data);
      const Run run{0, count, first ? first % 2 : -1, (first + count) % 2};
      program_.run({positions.data(), tables.data(), pages_.data(), count, nullptr, nullptr, &run, 1}, count);
      all.insert(all.end(), logits_[0], logits_[count]);
      for (int token = 0; token < count; ++token) {
        for (Rows out : side_results_) beside.insert(beside.end(), out[token], out[token + 1]);
      }
    }
    all.insert(all.end(), beside.begin(), beside.end());
    return all;
  }

  // The largest of any operation, each judged on the inputs that it really got.
  double reference_error() {
    logits(kTokens);
    double largest = 0;
    for (const auto& [out, formula] : expectations_) {
      std::vector<float> expected;
      for (int i = 0; i < kTokens * out.width; ++i) expected.push_back(formula(i / out.width, i % out.width));
      const double error = relative_error({out[0], out[kTokens]}, expected);
      largest = std::isnan(error) ? 1 : std::max(largest, error);
    }
    return largest;
  }

  // Of an encoder's kernels, over three texts. They are a program of their own, since a text cannot come in chunks.
  double encoder_error() {
    const Run texts[] = {{0, 1}, {1, 8}, {8, kTokens}};
    Program program(cpu_);
    std::vector<TextAttention> attentions;
    for (int width : {7, 32, 40}) {
      const bool is_limited = width == 32;
      attentions.push_back({random_rows(4 * width), random_rows(2 * width), random_rows(2 * width), random_rows(4 * width),
                            is_limited ? Rows{} : random_rows(73), width, is_limited ? 9 : kTokens, is_limited ? 2 : kTokens, 0.9f});
      program.text_attention(attentions.back());
    }
    const Linear linear{tokens_, random_rows(70), random_rows(70), random_panels(kWidth, 70, false), random_rows(96).data,
                        Activation::rough_gelu, false};
    program.linear(linear);
    program.run({nullptr, nullptr, nullptr, kTokens, nullptr, nullptr, texts, 3}, kTokens);
    expectations_.clear();
    expect(linear.out, [=](int token, int column) { return reference::linear(linear, token, column); });
    for (const TextAttention& op : attentions) {
      expect(op.out, [&](int token, int column) { return reference::text_attention(op, texts[(token >= 1) + (token >= 8)], token, column); });
    }
    return reference_error();
  }

 private:
  using Formula = std::function<double(int token, int column)>;

  void expect(Rows out, Formula formula) { expectations_.emplace_back(out, formula); }

  static Rows columns(Rows rows, int first, int width) { return {rows.data + first, rows.stride, width}; }

  Rows random_rows(int width) {
    std::vector<float>& values = floats_.emplace_back(kTokens * width);
    for (float& value : values) value = std::uniform_real_distribution<float>(-1, 1)(random_);
    return {values.data(), width, width};
  }

  // Any bytes are valid levels. Scales are near 2^-9, or 2^-6 with offsets near -2^-3; bf16 weights near plus or minus 2^-4.
  Panels random_panels(int inputs, int outputs, bool gated) {
    const int panels = ceil_div(outputs, gated ? kHalfPanel : kPanelOutputs), groups = ceil_div(inputs, kGroupInputs);
    if (format_ == Format::int8) return random_rotated_panels(inputs, panels);
    const int level_halfs = kPanelOutputs * kGroupInputs / (format_ == Format::q4 ? 4 : 2);
    const int block_halfs = format_ == Format::bf16 ? 2 * level_halfs : level_halfs + (format_ == Format::q4 ? 2 : 1) * kPanelOutputs;
    std::vector<Half>& weights = weights_.emplace_back(panels * groups * block_halfs);
    for (size_t i = 0; i < weights.size(); ++i) {
      const int after_levels = int(i % block_halfs) - level_halfs;
      const Half exponent = after_levels >= kPanelOutputs ? 0xb000 : format_ == Format::q4 ? 0x2400 : 0x1800;
      weights[i] = format_ == Format::bf16 ? 0x3d80 | (random_() & 0x807f) : after_levels >= 0 ? exponent | (random_() & 0x3ff) : random_();
    }
    return {reinterpret_cast<char*>(weights.data()), groups * block_halfs * sizeof(Half), panels, format_};
  }

  Panels random_rotated_panels(int inputs, int panels) {
    const size_t panel_halfs = kPanelOutputs * (sizeof(float) + rotated_width(inputs)) / sizeof(Half);
    std::vector<Half>& weights = weights_.emplace_back(panels * panel_halfs);
    for (size_t i = 0; i < weights.size(); ++i) {
      const bool is_top_of_scale = i % panel_halfs < 2 * kPanelOutputs && i % 2;  // a float32 near 2^-12
      weights[i] = is_top_of_scale ? 0x3980 | (random_() & 0x7f) : random_();
    }
    return {reinterpret_cast<char*>(weights.data()), panel_halfs * sizeof(Half), panels, format_};
  }

  Rows linear(Rows x, int outputs, Activation activation = Activation::identity, bool gated = false, Rows residual = {}) {
    const Linear op{x, random_rows(outputs), residual, random_panels(x.width, outputs, gated), random_rows(outputs).data,
                    activation, gated};
    program_.linear(op);
    expect(op.out, [op](int token, int column) { return reference::linear(op, token, column); });
    return op.out;
  }

  void attend(Rows queries, Rows keys, Rows values, Rows out, int head_width, int level_bytes) {
    Attention op{queries, keys, values, out, nullptr, 0, head_width, keys.width / head_width, queries.width / keys.width,
                 /*window=*/21, 0.4f, level_bytes};
    op.page_stride = op.kv_heads * head_page_bytes(op);
    op.cache = caches_.emplace_back(pages_.size() * op.page_stride).data();
    program_.attention(op);
    expect(out, [op](int token, int column) { return reference::attention(op, token, column); });
  }

  // Two value heads of 20 columns share one key head of 6. The short keys keep the state from growing.
  void recurrent(Rows x) {
    const Convolution convolution{x, random_rows(kWidth), random_rows(3 * kWidth), random_rows(kWidth), 4, Activation::tanh};
    program_.convolution(convolution);
    expect(convolution.out, [=](int token, int column) { return reference::convolution(convolution, token, column); });
    static const float rates[] = {0.1f, 0.7f};
    const DeltaRule rule{columns(x, 0, 6), columns(x, 6, 6), columns(x, 12, 40), random_rows(40), random_rows(2 * 6 * kStripColumns),
                         columns(x, 52, 2), columns(x, 54, 2), rates, 6, 20};
    program_.delta_rule(rule);
    expect(rule.out, [=](int token, int column) { return reference::delta_rule(rule, token, column); });
    side_results_.insert(side_results_.end(), {convolution.out, rule.out});
  }

  void experts(Rows x) {
    Experts op{columns(x, 0, 40), random_rows(9), {}, {columns(x, 40, 5), 2, false, true, 0, nullptr, nullptr}, {}, {}, 11,
               Activation::silu};
    for (int expert = 0; expert < 5; ++expert) {
      op.expand.push_back(random_panels(40, 11, true)), op.shrink.push_back(random_panels(11, 9, false));
    }
    program_.experts(op);
    expect(op.out, [=](int token, int column) { return reference::experts(op, token, column); });
    side_results_.push_back(op.out);
  }

  Cpu cpu_;
  Program program_;
  Format format_;
  std::mt19937 random_;
  std::deque<std::vector<float>> floats_;
  std::deque<std::vector<Half>> weights_;
  std::vector<int32_t> pages_{2, 0, 1};
  std::deque<std::vector<char>> caches_;
  std::vector<std::pair<Rows, Formula>> expectations_;
  std::vector<Rows> side_results_;  // of the operations that the logits do not pass through
  Rows tokens_, input_, logits_;
};

std::vector<int> samples(const Kernels& kernels, std::vector<float> logits) {
  const std::vector<uint32_t> mask(ceil_div(kVocabulary, 32), 0xdeadbeef);
  std::vector<int> tokens;
  for (int row = 0; row < kTokens; ++row) {
    kernels.mask_logits(&logits[row * kVocabulary], kVocabulary, mask.data());
    tokens.push_back(sample(kernels, &logits[row * kVocabulary], kVocabulary, {7, row, row % 2 * 20, 0.8f, 0.9f, 0, -1, -1}));
  }
  return tokens;
}

}  // namespace

int main(int argc, char** argv) {
  const Kernels &kernels = *supported_kernels().front(), &plain = *supported_kernels().back();
  bool passed = argc == 2 && !strcmp(argv[1], kernels.name);
  for (Format format : {Format::int8, Format::q8, Format::q4, Format::bf16}) {
    const std::vector<float> expected = Block(plain, format, 1).logits(kTokens), got = Block(kernels, format, 1).logits(kTokens);
    bool same_bits = true;
    for (int threads : {1, 2, 3, 5}) {
      for (int chunk_tokens : {1, 7, 16}) same_bits &= Block(kernels, format, threads).logits(chunk_tokens) == got;
    }
    const bool same_samples = samples(kernels, expected) == samples(plain, expected);
    const bool rounds_unlike_reference = format == Format::q8 || format == Format::q4;
    const double reference_error = std::max(Block(kernels, format, 1).reference_error(), Block(kernels, format, 2).encoder_error());
    const double plain_error = relative_error(got, expected);
    printf("%s, format %d: %g from the reference, %g from plain, same bits %d, same samples %d\n", kernels.name,
           static_cast<int>(format), reference_error, plain_error, same_bits, same_samples);
    passed &= reference_error < (rounds_unlike_reference ? 0.01 : 0.002) && plain_error < 0.002 && same_bits && same_samples;
  }
  return passed ? 0 : 1;
}
