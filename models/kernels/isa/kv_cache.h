// Keys and values in their pages: levels of 8 or 16 bits, with a scale for each position of each head.
#pragma once

#include "cached_levels.h"
#include "hadamard.h"

namespace promptmill {
namespace {

constexpr int kLaneBytes = 4;

// One KV head's part of the cache. In a page it has keys as [lane of channels][position][level of the lane], values as
// [lane of positions][channel][level of the lane], and then the scales of both.
struct HeadCache {
  char* first_page;
  ptrdiff_t page_stride;
  int channels;  // padded
  int values_at, scales_at;

  HeadCache(const Attention& op, int kv_head)
      : first_page(op.cache + kv_head * head_page_bytes(op)), page_stride(op.page_stride),
        channels(round_up(op.head_width, kPageTokens)), values_at(channels * kPageTokens * op.level_bytes),
        scales_at(2 * values_at) {}

  INLINE char* keys(int page) const { return first_page + page * page_stride; }
  INLINE char* values(int page) const { return keys(page) + values_at; }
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

// A query or a key as it is rounded. A few channels are often far larger than the rest, which 8 bits would then lose.
struct RotatedIfNeeded {
  static_assert(kRotatedHead == kSpanInputs);
  Floats rotated[kRotatedHead / kLanes];
  const float* values;

  INLINE RotatedIfNeeded(const Attention& op, const float* x) : values(op.level_bytes == 1 ? reinterpret_cast<float*>(rotated) : x) {
    if (op.level_bytes == 1) begin_rotation(x, kRotatedHead, rotated);
  }
};

template <class Levels>
INLINE void store_key(const HeadCache& cache, int page, int slot, const float* key, int width) {
  const float scale = Levels::key_scale(key, width);
  store(cache.key_scales(page) + slot, scale);
  char* to = cache.keys(page) + kLaneBytes * slot;
  for (int channel = 0; channel < cache.channels; channel += kLanes) {
    const auto levels = Levels::narrowed(nearest(load_some(key + channel, width - channel), splat(1 / scale))) ^ Levels::kKeyOffset;
    UNROLLED for (unsigned byte = 0; byte < sizeof levels; byte += kLaneBytes, to += kLaneBytes * kPageTokens) {
      memcpy(to, reinterpret_cast<const char*>(&levels) + byte, kLaneBytes);
    }
  }
}

template <class Levels>
INLINE void store_value(const HeadCache& cache, int page, int slot, const float* value, int width) {
  const float scale = finite_peak(value, width) * (1 / Levels::kTopValue);
  store(cache.value_scales(page) + slot, scale);
  const int place = slot % Levels::kPerLane;
  auto* values = reinterpret_cast<typename Levels::Level*>(cache.values(page)) + (slot - place) * cache.channels + place;
  for (int channel = 0; channel < cache.channels; channel += kLanes) {
    store_in_lanes(values + Levels::kPerLane * channel, nearest(load_some(value + channel, width - channel), splat(1 / scale)));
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
    op.level_bytes == 1 ? store_key<ByteLevels>(cache, page, slot, key.values, width) : store_key<ShortLevels>(cache, page, slot, key.values, width);
    op.level_bytes == 1 ? store_value<ByteLevels>(cache, page, slot, value, width) : store_value<ShortLevels>(cache, page, slot, value, width);
  }
}

}  // namespace
}  // namespace promptmill
