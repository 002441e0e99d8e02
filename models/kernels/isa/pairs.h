// Dot products of 16-bit levels, two to a lane. They are exact.
//
//   as_pairs(shorts)                    two levels for each lane
//   store_factors(to, levels)           keeps what they are to be multiplied with
//   dot_pairs(sums, pairs, factors)     adds to each lane its pair's dot product with two such factors
#pragma once

#include "vector_math.h"

namespace promptmill {
namespace {

typedef int16_t Shorts __attribute__((vector_size(2 * kLanes)));

// In 16 bits, a query's weights add up to no more than kMostWeightLevels. That leaves their sums with values a bit to spare.
constexpr float kTopWeightLevel = 32766, kMostWeightLevels = 1 << 18;
// Each position of a page rounds its weight up from another fraction. So the many tiny weights of a long text keep their sum.
alignas(kCacheLineBytes) constexpr float kRoundings[kPageTokens] = {
    1 / 32.f, 17 / 32.f, 9 / 32.f,  25 / 32.f, 5 / 32.f, 21 / 32.f, 13 / 32.f, 29 / 32.f,
    3 / 32.f, 19 / 32.f, 11 / 32.f, 27 / 32.f, 7 / 32.f, 23 / 32.f, 15 / 32.f, 31 / 32.f};

INLINE Ints paired(Ints first, Ints second) { return (Ints)(((Words)first & 0xffff) | (Words)second << 16); }

INLINE Shorts low_shorts(Ints x) {
#ifdef FAMILY_avx2
  return (Shorts)_mm_packs_epi32(_mm256_castsi256_si128((__m256i)x), _mm256_extracti128_si256((__m256i)x, 1));
#else
  return __builtin_convertvector(x, Shorts);
#endif
}

typedef int16_t Factor;
INLINE void store_factors(Factor* to, Ints levels) { store(to, low_shorts(levels)); }

#ifdef __aarch64__

struct Pairs {
  int16x4_t first, second;
};

INLINE Pairs as_pairs(Ints shorts) { return {vmovn_s32((int32x4_t)shorts), vshrn_n_s32((int32x4_t)shorts, 16)}; }

INLINE Ints dot_pairs(Ints sums, const Pairs& pairs, const Factor* two) {
  const int16x4_t factors = vreinterpret_s16_s32(vdup_n_s32(load<int32_t>(two)));
  return (Ints)vmlal_lane_s16(vmlal_lane_s16((int32x4_t)sums, pairs.first, factors, 0), pairs.second, factors, 1);
}

#else

typedef Ints Pairs;

INLINE Pairs as_pairs(Ints shorts) { return shorts; }

INLINE Ints dot_pairs(Ints sums, Pairs pairs, const Factor* two) {
  const Ints factors = splat(load<int32_t>(two));
#if defined(ISA_avx512_vnni)
  asm("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(pairs), "v"(factors));
#elif defined(ISA_avx_vnni)
  asm("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sums) : "x"(pairs), "x"(factors));
#elif defined(ISA_avx512)
  keep_in_register(sums += (Ints)_mm512_madd_epi16((__m512i)pairs, (__m512i)factors));
#elif defined(ISA_avx2)
  keep_in_register(sums += (Ints)_mm256_madd_epi16((__m256i)pairs, (__m256i)factors));
#elif defined(__SSE2__)
  sums += (Ints)_mm_madd_epi16((__m128i)pairs, (__m128i)factors);
#else
  sums += ((Ints)((Words)pairs << 16) >> 16) * two[0] + (pairs >> 16) * two[1];
#endif
  return sums;
}

#endif

}  // namespace
}  // namespace promptmill
