// The products of span_products.h on the matrix unit, with the same results, for up to 16 queries and an 8-bit cache.
#pragma once

#include "amx.h"
#include "span_products.h"

namespace promptmill {
namespace {

static_assert(kRotatedHead == kMatrixRowBytes && kPageTokens == kLanes, "a page's keys are one matrix");
constexpr int kMatrixPages = kMatrixRowBytes / kPageTokens;  // whose weights fill a row
constexpr int kHeadVectors = kRotatedHead / kLanes;

OUTLINE void score_matrices(const Span& span, const HeadCache& cache, PagePrefetch& prefetch) {
  const int first = span.first_page, end = span.end_page, count = span.queries;
  const ptrdiff_t stride = span.stride;
  Matrix queries, sums[2];
  for (int q = 0; q < count; ++q) queries[q] = load<Ints>(span.factors(q * stride));
  begin_matrices();
  load_matrix<4>(queries);
  // Two pages are under way at once, since a matrix that has just been stored is slow to load.
  for (int page = first; page <= end; ++page) {
    if (page < end) {
      prefetch.advance();
      _tile_zero(0);
      load_matrix<6>(cache.keys(span.pages[page]));
      _tile_dpbsud(0, 4, 6);
    }
    if (page > first) {
      const Floats scales = load<Floats>(cache.key_scales(span.pages[page - 1]));
      float* scores = span.rows + 2 * kRotatedHead + (page - 1) * kPageTokens;
      for (int q = 0; q < count; ++q) {
        store(scores + q * stride, as_floats(sums[~page & 1][q] + ByteLevels::first_sum(span.factors(q * stride))) * scales);
      }
    }
    if (page < end) _tile_stored(0, sums[page & 1], kMatrixRowBytes);
  }
}

// kMatrixPages pages' weights and values. Where the span ends before them, the weights are 0.
struct ValueBlock {
  Matrix high_digits, low_digits;
  Ints values[kMatrixRows][kHeadVectors];

  INLINE void fill(const Span& span, const HeadCache& cache, PagePrefetch& prefetch, int first_page) {
    const int pages = smaller(kMatrixPages, span.end_page - first_page);
    const Ints low_then_high = lane_numbers() % 8 * 4 + lane_numbers() / 8;
    for (int q = 0; q < span.queries; ++q) {
      const char* row = span.factors(q * span.stride + 2 * kRotatedHead + first_page * kPageTokens);
      auto weights = [=](int page) INLINE_LAMBDA { return page < pages ? load<__m512i>(row + page * sizeof(Ints)) : __m512i{}; };
      const __m512i early = _mm512_permutex2var_epi32(weights(0), (__m512i)low_then_high, weights(1));
      const __m512i late = _mm512_permutex2var_epi32(weights(2), (__m512i)low_then_high, weights(3));
      low_digits[q] = (Ints)_mm512_shuffle_i32x4(early, late, 0x44), high_digits[q] = (Ints)_mm512_shuffle_i32x4(early, late, 0xee);
    }
    for (int page = 0; page < pages; ++page) {
      prefetch.advance();
      memcpy(values[page * kMatrixRows / kMatrixPages], cache.values(span.pages[first_page + page]), sizeof values / kMatrixPages);
    }
  }
};

OUTLINE void add_value_matrices(const Span& span, const HeadCache& cache, PagePrefetch& prefetch) {
  constexpr int kMostBlocks = 4;  // they stay in the first cache
  ValueBlock blocks[kMostBlocks];
  begin_matrices();
  for (int page = span.first_page; page < span.end_page;) {
    int count = 0;
    for (; count < kMostBlocks && page < span.end_page; page += kMatrixPages) blocks[count++].fill(span, cache, prefetch, page);
    Matrix high[kHeadVectors], low[kHeadVectors];
    for (int v = 0; v < kHeadVectors; v += 2) {
      zero_four_sums();
      for (const ValueBlock* block = blocks; block < blocks + count; ++block) {
        load_matrix<4>(block->high_digits), load_matrix<6>(&block->values[0][v], sizeof block->values[0]);
        _tile_dpbusd(0, 4, 6);
        load_matrix<5>(block->low_digits);
        _tile_dpbusd(1, 5, 6);
        load_matrix<7>(&block->values[0][v + 1], sizeof block->values[0]);
        _tile_dpbusd(2, 4, 7);
        _tile_dpbusd(3, 5, 7);
      }
      _tile_stored(0, high[v], kMatrixRowBytes);
      _tile_stored(1, low[v], kMatrixRowBytes);
      _tile_stored(2, high[v + 1], kMatrixRowBytes);
      _tile_stored(3, low[v + 1], kMatrixRowBytes);
    }
    for (int v = 0; v < kHeadVectors; ++v) {
      float* outputs = span.rows + kRotatedHead + v * kLanes;
      for (int q = 0, queries = span.queries; q < queries; ++q, outputs += span.stride) {
        store(outputs, load<Ints>(outputs) + high[v][q] * (1 << ByteLevels::kDigitBits) + low[v][q]);
      }
    }
  }
}

}  // namespace
}  // namespace promptmill
