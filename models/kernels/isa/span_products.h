// Attention's two products, of queries with keys and of weights with values, over a span of pages.
#pragma once

#include "page_prefetch.h"

namespace promptmill {
namespace {

constexpr int kMostVectorQueries = 6;

// Some queries' rows of scratch, and the pages that all of them read. A row is: query, output, scores.
struct Span {
  float* rows;
  int stride, queries;
  const int32_t* pages;
  int first_page, end_page;

  INLINE const char* factors(int column) const { return reinterpret_cast<const char*>(rows + column); }
  INLINE ptrdiff_t row_bytes() const { return stride * ptrdiff_t(sizeof(float)); }
};

// Adds to sums[q][v] the dot product of kPageTokens of query q's factors with as many levels from cached[v].
template <class Levels, auto Dot, int FactorBytes, int Q, int V>
INLINE void accumulate_run(Ints (&sums)[Q][V], const char* factors, ptrdiff_t row_bytes, const char* const (&cached)[V],
                           ptrdiff_t first_byte, ptrdiff_t step_bytes) {
  UNROLLED for (int step = 0; step < kPageTokens / Levels::kPerLane; ++step) {
    typename Levels::Lane lanes[V];
    UNROLLED for (int v = 0; v < V; ++v) lanes[v] = Levels::lane(cached[v] + first_byte + step * step_bytes);
    UNROLLED for (int q = 0; q < Q; ++q) {
      const char* own = factors + q * row_bytes + step * Levels::kPerLane * FactorBytes;
      UNROLLED for (int v = 0; v < V; ++v) sums[q][v] = Dot(sums[q][v], lanes[v], own);
    }
  }
}

// A score still lacks its query's scale.
template <class Levels, int Q = kMostVectorQueries, int V = kAttentionVectors>
OUTLINE void score(const Span& span, const HeadCache& cache, PagePrefetch& prefetch, int position) {
  if constexpr (Q > 1 && V == kAttentionVectors) {
    if (span.queries < Q) return score<Levels, Q - 1>(span, cache, prefetch, position);
  }
  constexpr int kLevelBytes = sizeof(typename Levels::Level);
  float* scores = span.rows + 2 * cache.channels;
  for (; position + V * kLanes <= span.end_page * kPageTokens; position += V * kLanes) {
    const char* keys[V];
    const float* scales[V];
    Ints sums[Q][V];
    UNROLLED for (int v = 0; v < V; ++v) {
      const unsigned first = position + v * kLanes;
      keys[v] = cache.keys(span.pages[first / kPageTokens]) + kLaneBytes * (first % kPageTokens);
      scales[v] = cache.key_scales(span.pages[first / kPageTokens]) + first % kPageTokens;
      UNROLLED for (int q = 0; q < Q; ++q) sums[q][v] = Levels::first_sum(span.factors(q * span.stride));
    }
    for (int byte = 0; byte < cache.channels * kLevelBytes; byte += kPageTokens * kLevelBytes) {
      prefetch.advance();
      accumulate_run<Levels, Levels::dot_keys, kLevelBytes>(sums, span.factors(0) + byte, span.row_bytes(), keys, byte * kPageTokens,
                                                            kLaneBytes * kPageTokens);
    }
    const ptrdiff_t stride = span.stride;
    UNROLLED for (int v = 0; v < V; ++v) {
      const Floats scale = load<Floats>(scales[v]);
      UNROLLED for (int q = 0; q < Q; ++q) store(scores + q * stride + position + v * kLanes, as_floats(sums[q][v]) * scale);
    }
  }
  if constexpr (V > 1) score<Levels, Q, V - 1>(span, cache, prefetch, position);
}

// Of a page's weights, for any of Q queries.
template <int Q>
INLINE bool has_high_digits(const char* weights, ptrdiff_t row_bytes) {
  Ints any = {};
  UNROLLED for (int q = 0; q < Q; ++q) {
    UNROLLED for (int v = 0; v < kBlockVectors; ++v) any |= load<Ints>(weights + q * row_bytes + v * sizeof(Ints));
  }
  return any_set(any & (lane_numbers() % 4 == ByteLevels::kHighDigitsAt / kLaneBytes));
}

template <class Levels, int Q = kMostVectorQueries, int V = kAttentionVectors>
OUTLINE void add_values(const Span& span, const HeadCache& cache, PagePrefetch& prefetch, int channel) {
  if constexpr (Q > 1 && V == kAttentionVectors) {
    if (span.queries < Q) return add_values<Levels, Q - 1>(span, cache, prefetch, channel);
  }
  float* outputs = span.rows + cache.channels;
  auto weights = [row = span.factors(2 * cache.channels)](int page) { return row + page * kPageTokens * Levels::kWeightBytes; };
  for (; channel + V * kLanes <= cache.channels; channel += V * kLanes) {
    Ints sums[Q][V] = {};
    auto add_page = [&](int page, int digits_at) INLINE_LAMBDA {
      const char* values[V];
      UNROLLED for (int v = 0; v < V; ++v) values[v] = cache.values(span.pages[page]) + kLaneBytes * (channel + v * kLanes);
      accumulate_run<Levels, Levels::dot_values, Levels::kWeightBytes>(sums, weights(page) + digits_at, span.row_bytes(), values, 0,
                                                                       kLaneBytes * cache.channels);
    };
    if constexpr (Levels::kPerLane == ByteLevels::kPerLane) {
      for (int page = span.first_page; page < span.end_page; ++page) {
        if (has_high_digits<Q>(weights(page), span.row_bytes())) add_page(page, ByteLevels::kHighDigitsAt);
      }
      UNROLLED for (int q = 0; q < Q; ++q) {
        UNROLLED for (Ints& sum : sums[q]) sum = (Ints)((Words)sum << ByteLevels::kDigitBits);
      }
    }
    for (int page = span.first_page; page < span.end_page; ++page) {
      prefetch.advance();
      add_page(page, 0);
    }
    UNROLLED for (int q = 0; q < Q; ++q) {
      float* own = outputs + q * span.stride + channel;
      UNROLLED for (int v = 0; v < V; ++v) store(own + v * kLanes, load<Ints>(own + v * kLanes) + sums[q][v]);
    }
  }
  if constexpr (V > 1) add_values<Levels, Q, V - 1>(span, cache, prefetch, channel);
}

}  // namespace
}  // namespace promptmill
