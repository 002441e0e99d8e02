// All that differs between instruction sets: the vector width, tile shapes and a few primitives.
//
// Everything under isa/ has internal linkage and uses no library templates. Otherwise the linker could keep
// the AVX-512 copy of a shared function and call it on a CPU without AVX-512.
#pragma once

#include <cstring>

#include "../kernels.h"

#if defined(ISA_avx512_vnni) || defined(ISA_avx512) || defined(ISA_avx2)
#include <immintrin.h>
#elif defined(ISA_neon_dot)
#include <arm_neon.h>
#endif

#define INLINE inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 32")

namespace promptmill {
namespace {

// Tiles are as large as the registers allow.
#if defined(ISA_avx512_vnni) || defined(ISA_avx512)
constexpr int kLanes = 16, kInt8TileRows = 6, kBf16TileRows = 12, kAttentionVectors = 4;
#elif defined(ISA_avx2)
constexpr int kLanes = 8, kInt8TileRows = 4, kBf16TileRows = 6, kAttentionVectors = 2;
#elif defined(ISA_neon_dot)
constexpr int kLanes = 4, kInt8TileRows = 6, kBf16TileRows = 12, kAttentionVectors = 4;
#else
constexpr int kLanes = 4, kInt8TileRows = 4, kBf16TileRows = 4, kAttentionVectors = 2;
#endif

typedef float Floats __attribute__((vector_size(4 * kLanes)));
typedef int32_t Ints __attribute__((vector_size(4 * kLanes)));
typedef uint32_t Words __attribute__((vector_size(4 * kLanes)));
typedef Half Halfs __attribute__((vector_size(2 * kLanes)));
typedef int8_t Bytes __attribute__((vector_size(kLanes)));

// Without a dot-product instruction, four products meet in 16 bits. Int8::scale_of in formats.h makes them fit.
#if defined(ISA_avx512) || defined(ISA_avx2)
constexpr bool kShortSums = true;
#else
constexpr bool kShortSums = false;
#endif

// A quad is the four bytes of a lane. One dot product takes this many from each side.
constexpr int kDotQuads = kShortSums ? 2 : 1;
typedef Ints Quads[kDotQuads];

template <class Value>
INLINE Value load(const void* from) {
  Value value;
  memcpy(&value, from, sizeof value);
  return value;
}

template <class Value>
INLINE void store(void* to, Value value) { memcpy(to, &value, sizeof value); }

INLINE Floats splat(float value) { return value - Floats{}; }
INLINE Ints splat(int32_t value) { return value - Ints{}; }
INLINE Floats select(Ints mask, Floats yes, Floats no) { return (Floats)((mask & (Ints)yes) | (~mask & (Ints)no)); }
INLINE Floats magnitude(Floats x) { return (Floats)((Ints)x & 0x7fffffff); }

// Each ISA supplies:
//   multiply_add(a, b, c)    a * b + c
//   maximum, minimum(a, b)   b when a is NaN
//   widen, narrow            between float32 and binary16
//   dot_quads(sums, w, a)    adds to each lane the dot product of its weight bytes and activation bytes
//   low_bytes(x)             each lane's value as an int8
// Weights are stored as value + 128. With kDotsOffsetWeights the dot product takes them so; else it takes the value.
#if defined(ISA_avx512_vnni) || defined(ISA_avx512)

constexpr bool kDotsOffsetWeights = true;
INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
INLINE Floats maximum(Floats a, Floats b) { return _mm512_max_ps(a, b); }
INLINE Floats minimum(Floats a, Floats b) { return _mm512_min_ps(a, b); }
INLINE Floats widen(Halfs x) { return _mm512_cvtph_ps((__m256i)x); }
INLINE Halfs narrow(Floats x) { return (Halfs)_mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT); }
INLINE Ints dot_quads(Ints sums, const Quads& weights, const Quads& inputs) {
#ifdef ISA_avx512_vnni
  // With the intrinsic, GCC copies every accumulator to another register and back.
  asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(weights[0]), "v"(inputs[0]));
#else
  __m512i short_sums = _mm512_add_epi16(_mm512_maddubs_epi16((__m512i)weights[0], (__m512i)inputs[0]),
                                        _mm512_maddubs_epi16((__m512i)weights[1], (__m512i)inputs[1]));
  sums += (Ints)_mm512_madd_epi16(short_sums, _mm512_set1_epi16(1));
  asm("" : "+v"(sums));  // or GCC regroups the additions and runs out of registers
#endif
  return sums;
}

#elif defined(ISA_avx2)

constexpr bool kDotsOffsetWeights = true;
INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
INLINE Floats maximum(Floats a, Floats b) { return _mm256_max_ps(a, b); }
INLINE Floats minimum(Floats a, Floats b) { return _mm256_min_ps(a, b); }
INLINE Floats widen(Halfs x) { return _mm256_cvtph_ps((__m128i)x); }
INLINE Halfs narrow(Floats x) { return (Halfs)_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT); }
INLINE Bytes low_bytes(Ints x) {  // GCC's own conversion goes lane by lane
  __m128i words = _mm_packs_epi32(_mm256_castsi256_si128((__m256i)x), _mm256_extracti128_si256((__m256i)x, 1));
  __m128i bytes = _mm_packs_epi16(words, words);
  return load<Bytes>(&bytes);
}
INLINE Ints dot_quads(Ints sums, const Quads& weights, const Quads& inputs) {
  __m256i short_sums = _mm256_add_epi16(_mm256_maddubs_epi16((__m256i)weights[0], (__m256i)inputs[0]),
                                        _mm256_maddubs_epi16((__m256i)weights[1], (__m256i)inputs[1]));
  sums += (Ints)_mm256_madd_epi16(short_sums, _mm256_set1_epi16(1));
  asm("" : "+x"(sums));  // or GCC regroups the additions and runs out of registers
  return sums;
}

#elif defined(ISA_neon_dot)

constexpr bool kDotsOffsetWeights = false;
INLINE Floats multiply_add(Floats a, Floats b, Floats c) {
  return (Floats)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b);
}
INLINE Floats maximum(Floats a, Floats b) { return select(a > b, a, b); }
INLINE Floats minimum(Floats a, Floats b) { return select(a < b, a, b); }
INLINE Floats widen(Halfs x) { return (Floats)vcvt_f32_f16((float16x4_t)x); }
INLINE Halfs narrow(Floats x) { return (Halfs)vcvt_f16_f32((float32x4_t)x); }
INLINE Ints dot_quads(Ints sums, const Quads& weights, const Quads& inputs) {
  return (Ints)vdotq_s32((int32x4_t)sums, (int8x16_t)weights[0], (int8x16_t)inputs[0]);
}

#else

constexpr bool kDotsOffsetWeights = false;
INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return a * b + c; }
INLINE Floats maximum(Floats a, Floats b) { return select(a > b, a, b); }
INLINE Floats minimum(Floats a, Floats b) { return select(a < b, a, b); }

// Both conversions are for finite values. The two formats' exponent biases differ by 112.
INLINE Floats widen(Halfs x) {
  Words bits = __builtin_convertvector(x, Words);
  return (Floats)((bits & 0x8000) << 16 | (bits & 0x7fff) << 13) * 0x1p112f;
}
INLINE Halfs narrow(Floats x) {
  Words bits = (Words)(magnitude(x) * 0x1p-112f);
  Words rounded = (bits + 0xfff + (bits >> 13 & 1)) >> 13;
  return __builtin_convertvector(rounded | ((Words)x >> 16 & 0x8000), Halfs);
}

INLINE Ints dot_quads(Ints sums, const Quads& weights, const Quads& inputs) {
  typedef int16_t Pairs __attribute__((vector_size(4 * kLanes)));
  typedef uint16_t PairBits __attribute__((vector_size(4 * kLanes)));
  auto low = [](Ints x) { return (Pairs)((PairBits)x << 8) >> 8; };
  auto high = [](Ints x) { return (Pairs)x >> 8; };
  Ints pairs = (Ints)(low(weights[0]) * low(inputs[0]) + high(weights[0]) * high(inputs[0]));
  return sums + (pairs >> 16) + ((Ints)((Words)pairs << 16) >> 16);
}

#endif

#ifndef ISA_avx2
INLINE Bytes low_bytes(Ints x) { return __builtin_convertvector(x, Bytes); }
#endif

}  // namespace
}  // namespace promptmill
