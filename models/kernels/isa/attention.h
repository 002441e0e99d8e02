// Attention over the paged cache, the same for prompt and decode tokens.
//
// A tile is a few neighbouring tokens' queries for one KV head. Pages that all of them have are read once for
// the whole tile, and the others token by token. Either way a query's sums run over channels, and then over
// positions, in rising order, so its result does not depend on its neighbours.
#pragma once

#include "span_products.h"
#ifdef ISA_amx
#include "span_matrices.h"
#endif

namespace promptmill {
namespace {

#ifdef ISA_amx
constexpr int kMostTileQueries = kMatrixRows;
#else
constexpr int kMostTileQueries = kMostVectorQueries;
#endif

int tile_queries(const Attention& op) { return op.level_bytes == 1 ? kMostTileQueries : kMostVectorQueries; }

template <class Levels>
INLINE void score_span(const Span& span, const HeadCache& cache, PagePrefetch& prefetch) {
#ifdef ISA_amx
  if (span.queries > kMostVectorQueries) return score_matrices(span, cache, prefetch);
#endif
  score<Levels>(span, cache, prefetch, span.first_page * kPageTokens);
}

template <class Levels>
INLINE void add_span_values(const Span& span, const HeadCache& cache, PagePrefetch& prefetch) {
#ifdef ISA_amx
  if (span.queries > kMostVectorQueries) return add_value_matrices(span, cache, prefetch);
#endif
  add_values<Levels>(span, cache, prefetch, 0);
}

// Turns scores into the factors of the values' levels, zero outside the reach. Returns the scale of their sums.
template <class Levels>
OUTLINE float softmax(float* scores, float query_scale, const Reach reach, const HeadCache cache) {
  const int first = reach.first_page() * kPageTokens, end = reach.end_page() * kPageTokens;
  for (int position = first; position < reach.begin; ++position) scores[position] = -kInfinity;
  for (int i = end - kPageTokens; i < end; i += kLanes) {
    store(scores + i, select(lane_numbers() + i < reach.end, load<Floats>(scores + i), splat(-kInfinity)));
  }
  Floats peak = splat(-kInfinity), scaled_peak = {};
  for (int low = first, high = end - kLanes; low <= high; low += kLanes, high -= kLanes) {  // two at once halve the wait
    peak = maximum(maximum(load<Floats>(scores + low), load<Floats>(scores + high)), peak);
  }
  peak = lane_maximum(peak);
  static_assert(kPageTokens == kBlockFloats);
  BlockSum total, scaled_total;
  for (int page = reach.first_page(); page < reach.end_page(); ++page) {
    UNROLLED for (int v = 0; v < kBlockVectors; ++v) {
      float* own = scores + page * kPageTokens + v * kLanes;
      const Floats weights = rough_softmax_weight((load<Floats>(own) - peak) * (query_scale * kLog2OfE));
      const Floats scaled = weights * load<Floats>(cache.value_scales(reach.pages[page]) + v * kLanes);
      store(own, scaled);
      total.parts[v] += weights, scaled_total.parts[v] += scaled, scaled_peak = maximum(scaled, scaled_peak);
    }
  }
  const float most_weight = Levels::most_weight(reach.end - reach.begin);
  const Floats level = maximum(lane_maximum(scaled_peak) * (1 / Levels::kTopWeight), scaled_total.total() * (1 / most_weight));
  const Floats inverse = splat(1 / level[0]);
  for (unsigned i = first; i < unsigned(end); i += kLanes) {
    const Floats rounding = load<Floats>(kRoundings + i % kPageTokens);
    const Ints levels = __builtin_convertvector(multiply_add(load<Floats>(scores + i), inverse, rounding), Ints);
    Levels::store_weights(reinterpret_cast<char*>(scores), i, levels);
  }
  return level[0] / total.total()[0];
}

// Attends with `heads` query heads, from `first_head`, of each of the tile's tokens.
template <class Levels>
void attend_heads(const Attention& op, const Placement& placement, const HeadCache& cache, PagePrefetch& prefetch,
                  int first_token, int tokens, int first_head, int heads, float* scratch, int stride) {
  const int queries = tokens * heads, width = op.head_width;
  Reach reaches[kMostTileQueries];
  for (int t = 0; t < tokens; ++t) reaches[t] = reach_of(op, placement, first_token + t);
  int common_end = reaches[0].end_page();
  for (int t = 1; t < tokens; ++t) common_end = smaller(common_end, common_end_page(reaches[0], reaches[t]));

  Span spans[1 + kMostTileQueries];
  int span_count = 0;
  auto add_span = [&](Span span) { if (span.first_page < span.end_page) spans[span_count++] = span; };
  add_span({scratch, stride, queries, reaches[0].pages, reaches[0].first_page(), common_end});
  for (int t = 0; t < tokens; ++t) {
    add_span({scratch + t * heads * stride, stride, heads, reaches[t].pages, larger(common_end, reaches[t].first_page()),
              reaches[t].end_page()});
  }

  float scales[kMostTileQueries];  // first of the queries, then of the outputs
  auto each_query = [&](auto body) {
    for (int t = 0, q = 0; t < tokens; ++t) {
      for (int head = first_head; head < first_head + heads; ++head, ++q) body(t, head * width, scratch + q * stride, scales[q]);
    }
  };
  each_query([&](int t, int column, float* row, float& scale) {
    const RotatedIfNeeded query(op, op.queries[first_token + t] + column);
    scale = Levels::query_scale(query.values, width);
    Levels::store_query(reinterpret_cast<char*>(row), query.values, width, splat(1 / scale));
    for (int i = 0; i < cache.channels; i += kLanes) store(row + cache.channels + i, Ints{});
  });
  const float score_scale = op.level_bytes == 1 ? op.scale / kRotatedHead : op.scale;
  for (int s = 0; s < span_count; ++s) score_span<Levels>(spans[s], cache, prefetch);
  each_query([&](int t, int, float* row, float& scale) {
    scale = softmax<Levels>(row + 2 * cache.channels, scale * score_scale, reaches[t], cache);
  });
  for (int s = 0; s < span_count; ++s) add_span_values<Levels>(spans[s], cache, prefetch);
  each_query([&](int t, int column, float* row, float& scale) {
    float* out = op.out[first_token + t] + column;
    for (int i = 0; i < width; i += kLanes) store_some(out + i, width - i, as_floats(load<Ints>(row + cache.channels + i)) * scale);
  });
}

void attend(const Attention& op, const Placement& placement, int kv_head, int first_token, int end_token,
            bool follows_previous, float* scratch, int scratch_stride) {
  const HeadCache cache(op, kv_head);
  const int tokens = end_token - first_token, group = op.queries_per_kv_head;
  PagePrefetch prefetch(op, placement, cache, first_token, end_token, follows_previous);
  const int heads_at_once = ceil_div(group, ceil_div(group, tile_queries(op)));
  for (int head = 0; head < group; head += heads_at_once) {
    (op.level_bytes == 1 ? attend_heads<ByteLevels> : attend_heads<ShortLevels>)(
        op, placement, cache, prefetch, first_token, tokens, kv_head * group + head, smaller(heads_at_once, group - head), scratch, scratch_stride);
  }
}

}  // namespace
}  // namespace promptmill
