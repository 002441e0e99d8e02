// Keys and values in their pages: levels of 8 or 16 bits, with a scale for each position of each head.
#pragma once

#include "hadamard.h"
#include "pairs.h"

namespace promptmill {
namespace {

// Queries and 16-bit keys are scaled to this length, so no level overflows 16 bits and no dot product overflows 32.
constexpr float kLengthInLevels = 32760;

template <class Level>
constexpr float kTopLevel = sizeof(Level) == 1 ? 127 : 4095;

// One KV head's part of the cache. In a page it has keys as [pair of channels][position][2], values as
// [pair of positions][channel][2], and then the scales of both.
struct HeadCache {
  char* first_page;
  ptrdiff_t page_stride;
  int channels;  // padded
  int values_at, scales_at;

  HeadCache(const Attention& op, int kv_head)
      : first_page(op.cache + kv_head * head_page_bytes(op)), page_stride(op.page_stride),
        channels(round_up(op.head_width, kPageTokens)), values_at(channels * kPageTokens * op.level_bytes),
        scales_at(2 * values_at) {}

  template <class Level = char>
  INLINE Level* keys(int page) const { return reinterpret_cast<Level*>(first_page + page * page_stride); }
  template <class Level>
  INLINE Level* values(int page) const { return reinterpret_cast<Level*>(keys(page) + values_at); }
  INLINE float* key_scales(int page) const { return reinterpret_cast<float*>(keys(page) + scales_at); }
  INLINE float* value_scales(int page) const { return key_scales(page) + kPageTokens; }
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
  const Floats squares = ordered_sum(width, [=](Floats sum, int i) INLINE_LAMBDA {
    const Floats part = load_some(x + i, width - i);
    return multiply_add(part, part, sum);
  });
  return __builtin_sqrtf(squares[0] + 1e-23f) * (1 / kLengthInLevels);
}

// It stays finite, even after a NaN, because masked positions are multiplied by 0 and not skipped.
template <class Level>
INLINE float scale_by_peak(const float* x, int width) {
  Floats peak = splat(1e-10f);
  for (int i = 0; i < width; i += kLanes) peak = larger_magnitude(load_some(x + i, width - i), peak);
  return minimum(lane_peak(peak), splat(1e30f))[0] * (1 / kTopLevel<Level>);
}

// A query or a key as it is rounded. A few channels are often far larger than the rest, which 8 bits would then lose.
struct RotatedIfNeeded {
  static_assert(kRotatedHead == kSpanInputs);
  Floats rotated[kRotatedHead / kLanes];
  const float* values;

  INLINE RotatedIfNeeded(const Attention& op, const float* x) : values(op.level_bytes == 1 ? reinterpret_cast<float*>(rotated) : x) {
    if (op.level_bytes == 1) begin_rotation(x, kRotatedHead, rotated);
  }
};

template <class Level>
INLINE void store_key(const HeadCache& cache, int page, int slot, const float* key, int width) {
  const float scale = sizeof(Level) == 1 ? scale_by_peak<Level>(key, width) : scale_by_length(key, width);
  store(cache.key_scales(page) + slot, scale);
  Level* keys = cache.keys<Level>(page) + 2 * slot;
  for (int channel = 0; channel < cache.channels; channel += kLanes) {
    const Ints rounded = nearest(load_some(key + channel, width - channel), splat(1 / scale));
    Level levels[kLanes];
    if constexpr (sizeof(Level) == 1) store(levels, low_bytes(rounded));
    if constexpr (sizeof(Level) == 2) store(levels, low_shorts(rounded));
    UNROLLED for (int i = 0; i < kLanes; i += 2) memcpy(keys + (channel + i) * kPageTokens, levels + i, 2 * sizeof(Level));
  }
}

template <class Level>
INLINE void store_value(const HeadCache& cache, int page, int slot, const float* value, int width) {
  const float scale = scale_by_peak<Level>(value, width);
  store(cache.value_scales(page) + slot, scale);
  Level* values = cache.values<Level>(page) + slot / 2 * 2 * cache.channels + slot % 2;
  for (int channel = 0; channel < cache.channels; channel += kLanes) {
    store_every_other(values + 2 * channel, nearest(load_some(value + channel, width - channel), splat(1 / scale)));
  }
}

void store_keys_values(const Attention& op, const Placement& placement, int kv_head, int first_token, int end_token) {
  const HeadCache cache(op, kv_head);
  const int width = op.head_width;
  auto page_of = [&](int token) { return placement.pages[placement.tables[token] + placement.positions[token] / kPageTokens]; };
  for (int token = first_token; token < end_token; ++token) {
    const int page = page_of(token), slot = placement.positions[token] % kPageTokens;
    if (const int next = token + 1 < placement.tokens ? page_of(token + 1) : page; next != page) {
      for (int byte = 0; byte < cache.values_at; byte += kCacheLineBytes) __builtin_prefetch(cache.keys(next) + byte, 1, 2);
    }
    const RotatedIfNeeded key(op, op.keys[token] + kv_head * width);
    const float* value = op.values[token] + kv_head * width;
    op.level_bytes == 1 ? store_key<int8_t>(cache, page, slot, key.values, width) : store_key<int16_t>(cache, page, slot, key.values, width);
    op.level_bytes == 1 ? store_value<int8_t>(cache, page, slot, value, width) : store_value<int16_t>(cache, page, slot, value, width);
  }
}

}  // namespace
}  // namespace promptmill
