// Keys and values in their pages: 16-bit levels, with a scale for each position of each head.
#pragma once

#include "pairs.h"

namespace promptmill {
namespace {

// Queries and keys are scaled to this length, so no level overflows 16 bits and no dot product overflows 32.
constexpr float kLengthInLevels = 32760;
// A query's weights add up to no more than kMostWeightLevels. That leaves their sums with values a bit to spare.
constexpr float kTopValueLevel = 4095, kTopWeightLevel = 32766, kMostWeightLevels = 1 << 18;

// One KV head's part of the cache. In a page it has keys as [pair of channels][position][2], values as
// [pair of positions][channel][2], and then the scales of both.
struct HeadCache {
  int16_t* first_page;
  ptrdiff_t page_stride;
  int channels;  // padded

  HeadCache(const Attention& op, int kv_head) : page_stride(op.page_stride), channels(round_up(op.head_width, kPageTokens)) {
    first_page = op.cache + kv_head * head_page_shorts(op.head_width);
  }
  INLINE int16_t* keys(int page) const { return first_page + page * page_stride; }
  INLINE int16_t* values(int page) const { return keys(page) + channels * kPageTokens; }
  INLINE float* key_scales(int page) const { return reinterpret_cast<float*>(values(page) + channels * kPageTokens); }
  INLINE float* value_scales(int page) const { return key_scales(page) + kPageTokens; }
  INLINE int page_bytes() const { return head_page_shorts(channels) * sizeof(int16_t); }
};

// The positions that a token sees, and the pages that hold them.
struct Reach {
  const int32_t* pages;
  int begin, end;

  INLINE int first_page() const { return unsigned(begin) / kPageTokens; }
  INLINE int end_page() const { return unsigned(end + kPageTokens - 1) / kPageTokens; }
};

INLINE Reach reach_of(const Attention& op, const Placement& placement, int token) {
  int end = placement.positions[token] + 1;
  return {placement.pages + placement.tables[token], op.window ? larger(0, end - op.window) : 0, end};
}

// The end of the run of pages, from the first visible one, that two tokens have in common.
INLINE int common_end_page(const Reach& a, const Reach& b) {
  if (a.first_page() != b.first_page()) return 0;
  int page = a.first_page(), end = smaller(a.end_page(), b.end_page());
  if (a.pages == b.pages) return end;
  while (page < end && a.pages[page] == b.pages[page]) ++page;
  return page;
}

// Of a query or a key.
INLINE float scale_by_length(const float* x, int width) {
  Floats squares = splat(1e-24f);
  for (int i = 0; i < width; i += kLanes) {
    const Floats part = load_some(x + i, width - i);
    squares = multiply_add(part, part, squares);
  }
  return __builtin_sqrtf(lane_sum(squares)[0]) * (1 / kLengthInLevels);
}

// It stays finite, even after a NaN, because masked positions are multiplied by 0 and not skipped.
INLINE float scale_of_value(const float* x, int width) {
  Floats peak = splat(1e-10f);
  for (int i = 0; i < width; i += kLanes) peak = larger_magnitude(load_some(x + i, width - i), peak);
  return minimum(lane_peak(peak), splat(1e30f))[0] * (1 / kTopValueLevel);
}

void store_keys_values(const Attention& op, const Placement& placement, int kv_head, int first_token, int end_token) {
  const HeadCache cache(op, kv_head);
  const int width = op.head_width;
  auto page_of = [&](int token) { return placement.pages[placement.tables[token] + placement.positions[token] / kPageTokens]; };
  for (int token = first_token; token < end_token; ++token) {
    const int page = page_of(token), slot = placement.positions[token] % kPageTokens;
    if (token + 1 < placement.tokens && page_of(token + 1) != page) {
      const char* next_keys = reinterpret_cast<const char*>(cache.keys(page_of(token + 1)));
      for (int byte = 0; byte < cache.page_bytes() / 2; byte += kCacheLineBytes) __builtin_prefetch(next_keys + byte, 1, 2);
    }
    const float *key = op.keys[token] + kv_head * width, *value = op.values[token] + kv_head * width;
    const float key_scale = scale_by_length(key, width), value_scale = scale_of_value(value, width);
    store(cache.key_scales(page) + slot, key_scale), store(cache.value_scales(page) + slot, value_scale);
    int16_t *keys = cache.keys(page) + 2 * slot, *values = cache.values(page) + slot / 2 * 2 * cache.channels + slot % 2;
    for (int channel = 0; channel < cache.channels; channel += kLanes) {
      int16_t levels[kLanes];
      store(levels, low_shorts(nearest(load_some(key + channel, width - channel), splat(1 / key_scale))));
      UNROLLED for (int i = 0; i < kLanes; i += 2) memcpy(keys + (channel + i) * kPageTokens, levels + i, 2 * sizeof(int16_t));
      store_every_other(values + 2 * channel, nearest(load_some(value + channel, width - channel), splat(1 / value_scale)));
    }
  }
}

}  // namespace
}  // namespace promptmill
