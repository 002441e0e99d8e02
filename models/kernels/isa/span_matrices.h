// The products of span_products.h on the matrix unit, with the same results, for up to 16 queries and an 8-bit cache.
// It multiplies only bytes, so the high and the low bytes of the 16-bit factors are two matrices.
#pragma once

#include "amx.h"
#include "span_products.h"

namespace promptmill {
namespace {

static_assert(kRotatedHead == kMatrixRowBytes && kPageTokens == kLanes, "a page's keys are one matrix");
constexpr int kMatrixPages = kMatrixRowBytes / kPageTokens;  // whose weights fill a row
constexpr int kHeadVectors = kRotatedHead / kLanes;

struct SplitFactors {
  Matrix high, low;

  INLINE void fill(const Span& span, const Factor* factors) {
    const Ints even_bytes = lane_numbers() * 0x08080808 + 0x06040200;
    for (int q = 0; q < span.queries; ++q, factors += span.factor_stride()) {
      const __m512i first = load<__m512i>(factors), second = load<__m512i>(factors + kMatrixRowBytes / 2);
      low[q] = (Ints)_mm512_permutex2var_epi8(first, (__m512i)even_bytes, second);
      high[q] = (Ints)_mm512_permutex2var_epi8(first, (__m512i)(even_bytes + 0x01010101), second);
    }
  }
};

// Registers 0 and 1, or 2 and 3, as the products of the high and the low bytes.
struct SplitSums {
  Matrix high, low;

  INLINE Ints operator[](int q) const { return (Ints)((Words)high[q] << 8) + low[q]; }
};

// The cache has pairs of levels, and a matrix takes quads. `pairs` is 16 first pairs and then 16 second ones.
INLINE Ints as_quads(__m512i pairs) { return (Ints)_mm512_permutexvar_epi16((__m512i)(lane_numbers() * 0x10001 + 0x100000), pairs); }

OUTLINE void score_matrices(const Span& span, const HeadCache& cache, PagePrefetch& prefetch) {
  SplitFactors queries;
  queries.fill(span, span.factors(0));
  begin_matrices();
  load_matrix<4>(queries.high), load_matrix<5>(queries.low);
  // Three pages are under way at once, since a matrix that has just been stored is slow to load.
  Matrix keys[2];
  SplitSums sums[2];
  const int first = span.first_page, end = span.end_page, count = span.queries;
  const ptrdiff_t stride = span.stride;
  for (int page = first - 1; page <= end; ++page) {
    if (first <= page && page < end) {
      _tile_zero(0);
      _tile_zero(1);
      load_matrix<6>(keys[page & 1]);
      _tile_dpbssd(0, 4, 6);
      _tile_dpbusd(1, 5, 6);
    }
    if (page + 1 < end) {
      prefetch.advance();
      const __m512i* pairs = cache.keys<__m512i>(span.pages[page + 1]);
      UNROLLED for (int row = 0; row < kMatrixRows; ++row) keys[~page & 1][row] = as_quads(load<__m512i>(pairs + row));
    }
    if (page > first) {
      const Floats scales = load<Floats>(cache.key_scales(span.pages[page - 1]));
      float* scores = span.rows + 2 * kRotatedHead + (page - 1) * kPageTokens;
      for (int q = 0; q < count; ++q) store(scores + q * stride, as_floats(sums[~page & 1][q]) * scales);
    }
    if (first <= page && page < end) {
      _tile_stored(0, sums[page & 1].high, kMatrixRowBytes);
      _tile_stored(1, sums[page & 1].low, kMatrixRowBytes);
    }
  }
}

// kMatrixPages pages' weights and values. Where the span ends before them, the values are 0.
struct ValueBlock {
  SplitFactors weights;
  Matrix values[kHeadVectors];

  INLINE void fill(const Span& span, const HeadCache& cache, PagePrefetch& prefetch, int page) {
    weights.fill(span, span.factors(2 * kRotatedHead) + page * kPageTokens);
    for (int row = 0; row < kMatrixRows; row += kPageTokens / 4, ++page) {
      if (page >= span.end_page) {
        for (Matrix& matrix : values) memset(matrix + row, 0, kPageTokens / 4 * sizeof(Ints));
        continue;
      }
      prefetch.advance();
      const __m256i* pairs = cache.values<__m256i>(span.pages[page]);
      UNROLLED for (int quad = 0; quad < kPageTokens / 4; ++quad, pairs += 2 * kHeadVectors) {
        UNROLLED for (int v = 0; v < kHeadVectors; ++v) {
          const __m512i first = _mm512_castsi256_si512(load<__m256i>(pairs + v));
          values[v][row + quad] = as_quads(_mm512_inserti64x4(first, load<__m256i>(pairs + kHeadVectors + v), 1));
        }
      }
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
    SplitSums sums[kHeadVectors];
    for (int v = 0; v < kHeadVectors; v += 2) {
      zero_four_sums();
      for (const ValueBlock* block = blocks; block < blocks + count; ++block) {
        load_matrix<4>(block->weights.high), load_matrix<6>(block->values[v]);
        _tile_dpbusd(0, 4, 6);
        load_matrix<5>(block->weights.low);
        _tile_dpbusd(1, 5, 6);
        load_matrix<7>(block->values[v + 1]);
        _tile_dpbusd(2, 4, 7);
        _tile_dpbusd(3, 5, 7);
      }
      _tile_stored(0, sums[v].high, kMatrixRowBytes);
      _tile_stored(1, sums[v].low, kMatrixRowBytes);
      _tile_stored(2, sums[v + 1].high, kMatrixRowBytes);
      _tile_stored(3, sums[v + 1].low, kMatrixRowBytes);
    }
    for (int v = 0; v < kHeadVectors; ++v) {
      float* outputs = span.rows + kRotatedHead + v * kLanes;
      for (int q = 0, queries = span.queries; q < queries; ++q, outputs += span.stride) store(outputs, load<Ints>(outputs) + sums[v][q]);
    }
  }
}

}  // namespace
}  // namespace promptmill
