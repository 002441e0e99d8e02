// Intel's matrix unit: eight registers of 16 rows by 64 bytes, which are named by number.
//
// One product adds to 16 by 16 sums. Its left side is 16 rows of 64 bytes, and its right side is 16 rows of quads with
// a column for each sum. The sums are exact, so the vector unit can take over wherever there are too few rows.
#pragma once

#include "simd.h"

namespace promptmill {
namespace {

constexpr int kMatrixRows = 16, kMatrixRowBytes = 64;
typedef Ints Matrix[kMatrixRows];

// The shapes belong to the thread, and another library may have changed them. Setting them is slow.
INLINE void begin_matrices() {
  alignas(kCacheLineBytes) static constexpr struct {
    uint8_t palette = 1, unused[15] = {};
    uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
    uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
  } kShapes;
  Ints current;
  asm volatile("sttilecfg %0" : "=m"(current));
  if (_mm512_cmpneq_epi32_mask((__m512i)current, load<__m512i>(&kShapes))) asm volatile("ldtilecfg %0" ::"m"(kShapes));
}

// GCC's intrinsic does not say that it reads memory, and so earlier stores could come after it.
template <int Register>
INLINE void load_matrix(const void* from, ptrdiff_t stride_bytes = kMatrixRowBytes) {
  asm volatile("tileloadd (%0,%1,1), %%tmm%c2" ::"r"(from), "r"(stride_bytes), "i"(Register) : "memory");
}

// For rows that are not read again soon: they do not push others out of the first cache.
template <int Register>
INLINE void stream_matrix(const void* from, ptrdiff_t stride_bytes = kMatrixRowBytes) {
  asm volatile("tileloaddt1 (%0,%1,1), %%tmm%c2" ::"r"(from), "r"(stride_bytes), "i"(Register) : "memory");
}

INLINE void zero_four_sums() {
  _tile_zero(0);
  _tile_zero(1);
  _tile_zero(2);
  _tile_zero(3);
}

int64_t multiply_matrices_at_peak(int rounds) {
  Matrix bytes;  // zeros would draw less power, and so run faster
  for (int row = 0; row < kMatrixRows; ++row) bytes[row] = (lane_numbers() + row) * 0x1234567;
  begin_matrices();
  load_matrix<4>(bytes), load_matrix<5>(bytes);
  for (int round = 0; round < rounds; round += 4) {
    _tile_dpbsud(0, 4, 5);
    _tile_dpbsud(1, 4, 5);
    _tile_dpbsud(2, 4, 5);
    _tile_dpbsud(3, 4, 5);
  }
  return int64_t(rounds) * kMatrixRows * sizeof(Matrix);
}

}  // namespace
}  // namespace promptmill
