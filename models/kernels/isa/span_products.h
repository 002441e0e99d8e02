// Attention's two products, of queries with keys and of weights with values, over a span of pages.
#pragma once

#include "page_prefetch.h"

namespace promptmill {
namespace {

constexpr int kMostVectorQueries = 6;

// Adds to sums[q][v] the dot product of kPageTokens of query q's factors with as many levels from cached[v].
template <class Level, int Q, int V>
INLINE void accumulate_run(Ints (&sums)[Q][V], const Factor* factors, ptrdiff_t factor_stride,
                           const Level* const (&cached)[V], ptrdiff_t first, ptrdiff_t cached_stride) {
  UNROLLED for (int step = 0; step < kPageTokens / 2; ++step) {
    Pairs parts[V];
    UNROLLED for (int v = 0; v < V; ++v) parts[v] = as_pairs(short_pairs(cached[v] + first + step * cached_stride));
    UNROLLED for (int q = 0; q < Q; ++q) {
      UNROLLED for (int v = 0; v < V; ++v) sums[q][v] = dot_pairs(sums[q][v], parts[v], factors + q * factor_stride + 2 * step);
    }
  }
}

// Some queries' rows of scratch, and the pages that all of them read. A row is: query, output, scores.
struct Span {
  float* rows;
  int stride, queries;
  const int32_t* pages;
  int first_page, end_page;

  INLINE const Factor* factors(int column) const { return reinterpret_cast<const Factor*>(rows + column); }
  INLINE ptrdiff_t factor_stride() const { return stride * ptrdiff_t(sizeof(float) / sizeof(Factor)); }
};

// A score still lacks its query's scale.
template <class Level, int Q = kMostVectorQueries, int V = kAttentionVectors>
OUTLINE void score(const Span& span, const HeadCache& cache, PagePrefetch& prefetch, int position) {
  if constexpr (Q > 1 && V == kAttentionVectors) {
    if (span.queries < Q) return score<Level, Q - 1>(span, cache, prefetch, position);
  }
  float* scores = span.rows + 2 * cache.channels;
  for (; position + V * kLanes <= span.end_page * kPageTokens; position += V * kLanes) {
    const Level* keys[V];
    const float* scales[V];
    Ints sums[Q][V];
    UNROLLED for (int v = 0; v < V; ++v) {
      const unsigned first = position + v * kLanes;
      keys[v] = cache.keys<Level>(span.pages[first / kPageTokens]) + 2 * (first % kPageTokens);
      scales[v] = cache.key_scales(span.pages[first / kPageTokens]) + first % kPageTokens;
      UNROLLED for (int q = 0; q < Q; ++q) sums[q][v] = Ints{};
    }
    for (int channel = 0; channel < cache.channels; channel += kPageTokens) {
      prefetch.advance();
      accumulate_run(sums, span.factors(0) + channel, span.factor_stride(), keys, channel * kPageTokens, 2 * kPageTokens);
    }
    const ptrdiff_t stride = span.stride;
    UNROLLED for (int v = 0; v < V; ++v) {
      const Floats scale = load<Floats>(scales[v]);
      UNROLLED for (int q = 0; q < Q; ++q) store(scores + q * stride + position + v * kLanes, as_floats(sums[q][v]) * scale);
    }
  }
  if constexpr (V > 1) score<Level, Q, V - 1>(span, cache, prefetch, position);
}

template <class Level, int Q = kMostVectorQueries, int V = kAttentionVectors>
OUTLINE void add_values(const Span& span, const HeadCache& cache, PagePrefetch& prefetch, int channel) {
  if constexpr (Q > 1 && V == kAttentionVectors) {
    if (span.queries < Q) return add_values<Level, Q - 1>(span, cache, prefetch, channel);
  }
  float* outputs = span.rows + cache.channels;
  const Factor* weights = span.factors(2 * cache.channels);
  for (; channel + V * kLanes <= cache.channels; channel += V * kLanes) {
    Ints sums[Q][V];
    UNROLLED for (int q = 0; q < Q; ++q) {
      UNROLLED for (int v = 0; v < V; ++v) sums[q][v] = load<Ints>(outputs + q * span.stride + channel + v * kLanes);
    }
    for (int page = span.first_page; page < span.end_page; ++page) {
      const Level* values[V];
      UNROLLED for (int v = 0; v < V; ++v) values[v] = cache.values<Level>(span.pages[page]) + 2 * (channel + v * kLanes);
      prefetch.advance();
      accumulate_run(sums, weights + page * kPageTokens, span.factor_stride(), values, 0, 2 * cache.channels);
    }
    UNROLLED for (int q = 0; q < Q; ++q) {
      UNROLLED for (int v = 0; v < V; ++v) store(outputs + q * span.stride + channel + v * kLanes, sums[q][v]);
    }
  }
  if constexpr (V > 1) add_values<Level, Q, V - 1>(span, cache, prefetch, channel);
}

}  // namespace
}  // namespace promptmill
