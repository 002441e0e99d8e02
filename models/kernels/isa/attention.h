// Attention over the paged cache, the same for prompt and decode tokens.
//
// A tile is a few neighbouring tokens' queries for one KV head. Pages that all of them have are read once for
// the whole tile, and the others token by token. Either way a query's sums run over channels, and then over
// positions, in rising order, so its result does not depend on its neighbours.
#pragma once

#include "vector_math.h"

namespace promptmill {
namespace {

constexpr float kLargestHalf = 65504;

// One KV head's part of the cache.
struct HeadCache {
  Half* first_page;
  ptrdiff_t page_stride;
  int channels;  // padded

  HeadCache(const Attention& op, int kv_head) : page_stride(op.page_stride), channels(round_up(op.head_width, kPageTokens)) {
    first_page = op.cache + kv_head * 2 * channels * kPageTokens;
  }
  INLINE Half* keys(int page) const { return first_page + page * page_stride; }
  INLINE Half* values(int page) const { return keys(page) + channels * kPageTokens; }
  INLINE int page_bytes() const { return 2 * channels * kPageTokens * sizeof(Half); }
};

// The positions that a token sees, and the pages that hold them.
struct Reach {
  const int32_t* pages;
  int begin, end;

  INLINE int first_page() const { return begin / kPageTokens; }
  INLINE int end_page() const { return ceil_div(end, kPageTokens); }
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

// The cache stays finite, even after a NaN, because masked positions are multiplied by 0 and not skipped.
INLINE Halfs to_cache(Floats x) { return narrow(minimum(maximum(x, splat(-kLargestHalf)), splat(kLargestHalf))); }

void store_keys_values(const Attention& op, const Placement& placement, int kv_head, int first_token, int end_token) {
  const HeadCache cache(op, kv_head);
  auto page_of = [&](int token) { return placement.pages[placement.tables[token] + placement.positions[token] / kPageTokens]; };
  for (int token = first_token; token < end_token; ++token) {
    int page = page_of(token), slot = placement.positions[token] % kPageTokens;
    if (token + 1 < placement.tokens && page_of(token + 1) != page) {
      const char* next_keys = reinterpret_cast<const char*>(cache.keys(page_of(token + 1)));
      for (int byte = 0; byte < cache.page_bytes() / 2; byte += kCacheLineBytes) __builtin_prefetch(next_keys + byte, 1, 2);
    }
    const float *key = op.keys[token] + kv_head * op.head_width, *value = op.values[token] + kv_head * op.head_width;
    Half *keys = cache.keys(page) + slot, *values = cache.values(page) + slot * cache.channels;
    for (int channel = 0; channel < cache.channels; channel += kLanes) {
      Halfs key_part = to_cache(load_some(key + channel, op.head_width - channel));
      UNROLLED for (int lane = 0; lane < kLanes; ++lane) keys[(channel + lane) * kPageTokens] = key_part[lane];
      store(values + channel, to_cache(load_some(value + channel, op.head_width - channel)));
    }
  }
}

// Walks through the pages that later tokens need and earlier ones did not, so that they are fetched from memory
// while the present tile computes.
class PagePrefetch {
 public:
  static constexpr int kLinesPerStep = 2;
  static constexpr int kRunBytes = kPageTokens * kLinesPerStep * kCacheLineBytes;

  PagePrefetch(const Attention& op, const Placement& placement, const HeadCache& cache, int first_token, int end_token)
      : op_(op), placement_(placement), cache_(cache), token_(first_token), end_token_(smaller(end_token, placement.tokens)) {}

  // The next kRunBytes to fetch, or null when there are no more.
  INLINE const char* next_run() {
    if (run_ >= page_end_ && !open_next_page()) return nullptr;
    run_ += kRunBytes;
    return run_ - kRunBytes;
  }

 private:
  bool open_next_page() {
    while (page_ >= reach_.end_page()) {
      if (token_ >= end_token_) return false;
      reach_ = reach_of(op_, placement_, token_);
      page_ = larger(reach_.first_page(), token_ ? common_end_page(reach_, reach_of(op_, placement_, token_ - 1)) : 0);
      ++token_;
    }
    run_ = reinterpret_cast<const char*>(cache_.keys(reach_.pages[page_++]));
    page_end_ = run_ + cache_.page_bytes();
    return true;
  }

  const Attention& op_;
  const Placement& placement_;
  const HeadCache& cache_;
  int token_, end_token_, page_ = 0;
  Reach reach_{};
  const char *run_ = nullptr, *page_end_ = nullptr;
};

// sums[q][v] += factors[q][step] * cached[v][step], for kPageTokens steps.
template <int Q, int V>
INLINE void accumulate_run(Floats (&sums)[Q][V], const float* factors, ptrdiff_t factor_stride,
                           const Half* const (&cached)[V], ptrdiff_t first, ptrdiff_t cached_stride, const char* ahead) {
  if (!ahead) ahead = reinterpret_cast<const char*>(factors);  // cheaper than a branch in the loop
  _Pragma("GCC unroll 2") for (int step = 0; step < kPageTokens; ++step) {
    UNROLLED for (int line = 0; line < PagePrefetch::kLinesPerStep; ++line, ahead += kCacheLineBytes) {
      __builtin_prefetch(ahead, 0, 2);
    }
    Floats parts[V];
    UNROLLED for (int v = 0; v < V; ++v) parts[v] = widen(load<Halfs>(cached[v] + first + step * cached_stride));
    UNROLLED for (int q = 0; q < Q; ++q) {
      Floats factor = splat(factors[q * factor_stride + step]);
      UNROLLED for (int v = 0; v < V; ++v) sums[q][v] = multiply_add(parts[v], factor, sums[q][v]);
    }
  }
}

// Some queries' rows of scratch, and the pages that all of them read. A row is: query, output, scores.
struct Span {
  float* rows;
  int stride, queries;
  const int32_t* pages;
  int first_page, end_page;
};

template <int Q = kTileQueries, int V = kAttentionVectors>
void score(const Span& span, const HeadCache& cache, PagePrefetch& prefetch, int position) {
  if constexpr (Q > 1 && V == kAttentionVectors) {
    if (span.queries < Q) return score<Q - 1>(span, cache, prefetch, position);
  }
  float* scores = span.rows + 2 * cache.channels;
  for (; position + V * kLanes <= span.end_page * kPageTokens; position += V * kLanes) {
    const Half* keys[V];
    Floats sums[Q][V];
    UNROLLED for (int v = 0; v < V; ++v) {
      int first = position + v * kLanes;
      keys[v] = cache.keys(span.pages[first / kPageTokens]) + first % kPageTokens;
      UNROLLED for (int q = 0; q < Q; ++q) sums[q][v] = Floats{};
    }
    for (int channel = 0; channel < cache.channels; channel += kPageTokens) {
      accumulate_run(sums, span.rows + channel, span.stride, keys, channel * kPageTokens, kPageTokens, prefetch.next_run());
    }
    UNROLLED for (int q = 0; q < Q; ++q) {
      UNROLLED for (int v = 0; v < V; ++v) store(scores + q * span.stride + position + v * kLanes, sums[q][v]);
    }
  }
  if constexpr (V > 1) score<Q, V - 1>(span, cache, prefetch, position);
}

template <int Q = kTileQueries, int V = kAttentionVectors>
void add_values(const Span& span, const HeadCache& cache, PagePrefetch& prefetch, int channel) {
  if constexpr (Q > 1 && V == kAttentionVectors) {
    if (span.queries < Q) return add_values<Q - 1>(span, cache, prefetch, channel);
  }
  float* outputs = span.rows + cache.channels;
  const float* weights = span.rows + 2 * cache.channels;
  for (; channel + V * kLanes <= cache.channels; channel += V * kLanes) {
    Floats sums[Q][V];
    UNROLLED for (int q = 0; q < Q; ++q) {
      UNROLLED for (int v = 0; v < V; ++v) sums[q][v] = load<Floats>(outputs + q * span.stride + channel + v * kLanes);
    }
    for (int page = span.first_page; page < span.end_page; ++page) {
      const Half* values[V];
      UNROLLED for (int v = 0; v < V; ++v) values[v] = cache.values(span.pages[page]) + channel + v * kLanes;
      accumulate_run(sums, weights + page * kPageTokens, span.stride, values, 0, cache.channels, prefetch.next_run());
    }
    UNROLLED for (int q = 0; q < Q; ++q) {
      UNROLLED for (int v = 0; v < V; ++v) store(outputs + q * span.stride + channel + v * kLanes, sums[q][v]);
    }
  }
  if constexpr (V > 1) add_values<Q, V - 1>(span, cache, prefetch, channel);
}

// Turns scores into unnormalised weights, zero outside the reach, and returns their sum.
float softmax(float* scores, const Reach& reach) {
  int first = reach.first_page() * kPageTokens, end = reach.end_page() * kPageTokens;
  for (int position = first; position < reach.begin; ++position) scores[position] = -kInfinity;
  for (int i = end - kPageTokens; i < end; i += kLanes) {
    store(scores + i, select(lane_numbers() + i < reach.end, load<Floats>(scores + i), splat(-kInfinity)));
  }
  Floats peak = splat(-kInfinity), total = {};
  for (int i = first; i < end; i += kLanes) peak = maximum(load<Floats>(scores + i), peak);
  peak = lane_maximum(peak);
  for (int i = first; i < end; i += kLanes) {
    Floats weights = softmax_weight(load<Floats>(scores + i) - peak);
    store(scores + i, weights);
    total += weights;
  }
  return lane_sum(total)[0];
}

// Attends with `heads` query heads, from `first_head`, of each of the tile's tokens.
void attend_heads(const Attention& op, const Placement& placement, const HeadCache& cache, PagePrefetch& prefetch,
                  int first_token, int tokens, int first_head, int heads, float* scratch, int stride) {
  const int queries = tokens * heads, width = op.head_width;
  Reach reaches[kTileQueries];
  for (int t = 0; t < tokens; ++t) reaches[t] = reach_of(op, placement, first_token + t);
  int common_end = reaches[0].end_page();
  for (int t = 1; t < tokens; ++t) common_end = smaller(common_end, common_end_page(reaches[0], reaches[t]));

  Span spans[1 + kTileQueries];
  int span_count = 0;
  auto add_span = [&](Span span) { if (span.first_page < span.end_page) spans[span_count++] = span; };
  add_span({scratch, stride, queries, reaches[0].pages, reaches[0].first_page(), common_end});
  for (int t = 0; t < tokens; ++t) {
    add_span({scratch + t * heads * stride, stride, heads, reaches[t].pages, larger(common_end, reaches[t].first_page()),
              reaches[t].end_page()});
  }

  for (int q = 0; q < queries; ++q) {
    const float* query = op.queries[first_token + q / heads] + (first_head + q % heads) * width;
    for (int i = 0; i < cache.channels; i += kLanes) {
      store(scratch + q * stride + i, load_some(query + i, width - i) * op.scale);
      store(scratch + q * stride + cache.channels + i, Floats{});
    }
  }
  float totals[kTileQueries];
  for (int s = 0; s < span_count; ++s) score(spans[s], cache, prefetch, spans[s].first_page * kPageTokens);
  for (int q = 0; q < queries; ++q) totals[q] = softmax(scratch + q * stride + 2 * cache.channels, reaches[q / heads]);
  for (int s = 0; s < span_count; ++s) add_values(spans[s], cache, prefetch, 0);
  for (int q = 0; q < queries; ++q) {
    float* out = op.out[first_token + q / heads] + (first_head + q % heads) * width;
    float share = 1 / totals[q];
    for (int i = 0; i < width; i += kLanes) {
      store_some(out + i, width - i, load<Floats>(scratch + q * stride + cache.channels + i) * share);
    }
  }
}

void attend(const Attention& op, const Placement& placement, int kv_head, int first_token, int end_token,
            bool follows_previous, float* scratch, int scratch_stride) {
  const HeadCache cache(op, kv_head);
  const int tokens = end_token - first_token, group = op.queries_per_kv_head;
  PagePrefetch prefetch(op, placement, cache, follows_previous ? end_token : first_token, end_token + tokens);
  const int heads_at_once = ceil_div(group, ceil_div(group, kTileQueries));
  for (int head = 0; head < group; head += heads_at_once) {
    attend_heads(op, placement, cache, prefetch, first_token, tokens, kv_head * group + head,
                 smaller(heads_at_once, group - head), scratch, scratch_stride);
  }
}

}  // namespace
}  // namespace promptmill
