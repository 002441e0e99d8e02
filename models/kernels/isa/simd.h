// What instruction sets differ in most: the vector width, tile shapes and a few primitives.
//
// Everything under isa/ has internal linkage and uses no library templates. Otherwise the linker could keep
// the AVX-512 copy of a shared function and call it on a CPU without AVX-512.
#pragma once

#include <cstring>

#include "../kernels.h"

#if defined(ISA_avx512_vnni) || defined(ISA_avx512)
#define FAMILY_avx512
#include <immintrin.h>
#elif defined(ISA_avx_vnni) || defined(ISA_avx2)
#define FAMILY_avx2
#include <immintrin.h>
#elif defined(ISA_neon_i8mm) || defined(ISA_neon_dot)
#define FAMILY_neon
#endif

#if defined(__aarch64__)
#include <arm_neon.h>
#elif defined(__SSE2__)
#include <emmintrin.h>
#endif

#define INLINE inline __attribute__((always_inline))
#define INLINE_LAMBDA __attribute__((always_inline))
#define OUTLINE __attribute__((noinline))  // inside a larger function, GCC would spill the sums
#define UNROLLED _Pragma("GCC unroll 32")

namespace promptmill {
namespace {

// Without a dot-product instruction, products meet in 16 bits. The inputs' scales make them fit.
#if defined(ISA_avx512) || defined(ISA_avx2)
#define SHORT_SUMS
constexpr bool kShortSums = true;
#else
constexpr bool kShortSums = false;
#endif

// The inputs of one row that are staged side by side.
#if defined(ISA_amx)
constexpr int kRunInputs = 64;
#elif defined(ISA_neon_i8mm)
constexpr int kRunInputs = 8;
#else
constexpr int kRunInputs = kGroupInputs;
#endif

// Tiles are as large as the registers allow. With AVX-512, though, 8 rotated rows are faster than 12 or 14.
#if defined(ISA_amx)
constexpr int kLanes = 16, kRotatedTileRows = 32, kGroupedTileRows = 6, kBf16TileRows = 12, kAttentionVectors = 4;
#elif defined(FAMILY_avx512)
constexpr int kLanes = 16, kRotatedTileRows = 8, kGroupedTileRows = 6, kBf16TileRows = 12, kAttentionVectors = 4;
#elif defined(FAMILY_avx2)
constexpr int kLanes = 8, kRotatedTileRows = 6, kGroupedTileRows = 4, kBf16TileRows = 6, kAttentionVectors = 2;
#elif defined(FAMILY_neon)
constexpr int kLanes = 4, kRotatedTileRows = 12, kGroupedTileRows = 6, kBf16TileRows = 12, kAttentionVectors = 3;
#else
constexpr int kLanes = 4, kRotatedTileRows = 4, kGroupedTileRows = 4, kBf16TileRows = 4, kAttentionVectors = 2;
#endif

typedef float Floats __attribute__((vector_size(4 * kLanes)));
typedef int32_t Ints __attribute__((vector_size(4 * kLanes)));
typedef uint32_t Words __attribute__((vector_size(4 * kLanes)));
typedef uint16_t ShortWords __attribute__((vector_size(4 * kLanes)));
typedef Half Halfs __attribute__((vector_size(2 * kLanes)));
typedef int8_t Bytes __attribute__((vector_size(kLanes)));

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

// Hides the value from the compiler, which then neither regroups what is done with it nor moves that out of a loop.
INLINE void keep_in_register(Ints& x) {
#if defined(__x86_64__)
  asm volatile("" : "+v"(x));
#elif defined(__aarch64__)
  asm volatile("" : "+w"(x));
#else
  asm volatile("" : "+m"(x));
#endif
}

// Each ISA supplies:
//   multiply_add(a, b, c)    a * b + c, rounded once
//   maximum, minimum(a, b)   b when a is NaN
//   widen(x)                 from binary16 to float32
//   dot_quads(sums, w, a)    adds to each lane the dot product of its weight bytes and activation bytes
//   pair_dots(w, a)          with short sums: in each 16 bits, the dot product of two bytes. It saturates.
//   widen_sums(x)            with short sums: in each lane, the sum of two 16-bit numbers
//   low_bytes(x)             each lane's value as an int8
// Weights are stored as value + 128. With kDotsOffsetWeights the dot product takes them so; else it takes the value.
#if defined(FAMILY_avx512)

constexpr bool kDotsOffsetWeights = true;
INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
INLINE Floats maximum(Floats a, Floats b) { return _mm512_max_ps(a, b); }
INLINE Floats minimum(Floats a, Floats b) { return _mm512_min_ps(a, b); }
INLINE Floats widen(Halfs x) { return _mm512_cvtph_ps((__m256i)x); }
#ifdef SHORT_SUMS
INLINE Ints pair_dots(Ints weights, Ints inputs) { return (Ints)_mm512_maddubs_epi16((__m512i)weights, (__m512i)inputs); }
INLINE Ints widen_sums(Ints x) { return (Ints)_mm512_madd_epi16((__m512i)x, (__m512i)splat(0x10001)); }
#else
INLINE Ints dot_quads(Ints sums, const Quads& weights, const Quads& inputs) {
  // With the intrinsic, GCC copies every accumulator to another register and back.
  asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(weights[0]), "v"(inputs[0]));
  return sums;
}
#endif

#elif defined(FAMILY_avx2)

constexpr bool kDotsOffsetWeights = true;
INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
INLINE Floats maximum(Floats a, Floats b) { return _mm256_max_ps(a, b); }
INLINE Floats minimum(Floats a, Floats b) { return _mm256_min_ps(a, b); }
INLINE Floats widen(Halfs x) { return _mm256_cvtph_ps((__m128i)x); }
INLINE Bytes low_bytes(Ints x) {  // GCC's own conversion goes lane by lane
  __m128i words = _mm_packs_epi32(_mm256_castsi256_si128((__m256i)x), _mm256_extracti128_si256((__m256i)x, 1));
  __m128i bytes = _mm_packs_epi16(words, words);
  return load<Bytes>(&bytes);
}
#ifdef SHORT_SUMS
INLINE Ints pair_dots(Ints weights, Ints inputs) { return (Ints)_mm256_maddubs_epi16((__m256i)weights, (__m256i)inputs); }
INLINE Ints widen_sums(Ints x) { return (Ints)_mm256_madd_epi16((__m256i)x, (__m256i)splat(0x10001)); }
#else
INLINE Ints dot_quads(Ints sums, const Quads& weights, const Quads& inputs) {
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(weights[0]), "x"(inputs[0]));
  return sums;
}
#endif

#elif defined(FAMILY_neon)

constexpr bool kDotsOffsetWeights = false;
INLINE Floats multiply_add(Floats a, Floats b, Floats c) {
  return (Floats)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b);
}
INLINE Floats maximum(Floats a, Floats b) { return select(a > b, a, b); }
INLINE Floats minimum(Floats a, Floats b) { return select(a < b, a, b); }
INLINE Floats widen(Halfs x) { return (Floats)vcvt_f32_f16((float16x4_t)x); }
INLINE Ints dot_quads(Ints sums, const Quads& weights, const Quads& inputs) {
  return (Ints)vdotq_s32((int32x4_t)sums, (int8x16_t)weights[0], (int8x16_t)inputs[0]);
}
#ifdef ISA_neon_i8mm
// Adds the dot products of two rows of 8 bytes with two columns of 8 bytes, row by row.
INLINE Ints dot_square(Ints sums, Ints rows, Ints columns) {
  return (Ints)vmmlaq_s32((int32x4_t)sums, (int8x16_t)rows, (int8x16_t)columns);
}
#endif

#else

constexpr bool kDotsOffsetWeights = false;
#ifdef __FP_FAST_FMAF
INLINE Floats multiply_add(Floats a, Floats b, Floats c) {
  UNROLLED for (int lane = 0; lane < kLanes; ++lane) c[lane] = __builtin_fmaf(a[lane], b[lane], c[lane]);
  return c;
}
#else
#define NO_FUSED_MULTIPLY_ADD
// In doubles the product is exact. An inexact sum is then rounded to its odd neighbour, which no float is near a tie with.
OUTLINE Floats multiply_add(Floats a, Floats b, Floats c) {
  typedef double Doubles __attribute__((vector_size(16)));
  typedef uint64_t Bits __attribute__((vector_size(16)));
  UNROLLED for (int i = 0; i < kLanes; i += 2) {
    const Doubles product = Doubles{a[i], a[i + 1]} * Doubles{b[i], b[i + 1]}, addend = {c[i], c[i + 1]};
    const Doubles sum = product + addend, taken = sum - product, lost = (product - (sum - taken)) + (addend - taken);
    const Bits is_too_large = (Bits)(lost * sum < 0), is_inexact = is_too_large | (Bits)(lost * sum > 0);
    const Doubles odd = (Doubles)(((Bits)sum + is_too_large) | (is_inexact & 1));
    c[i] = float(odd[0]), c[i + 1] = float(odd[1]);
  }
  return c;
}
#endif
INLINE Floats maximum(Floats a, Floats b) { return select(a > b, a, b); }
INLINE Floats minimum(Floats a, Floats b) { return select(a < b, a, b); }

// For finite values. The two formats' exponent biases differ by 112.
INLINE Floats widen(Halfs x) {
  Words bits = __builtin_convertvector(x, Words);
  return (Floats)((bits & 0x8000) << 16 | (bits & 0x7fff) << 13) * 0x1p112f;
}

INLINE Ints dot_quads(Ints sums, const Quads& weights, const Quads& inputs) {
  typedef int16_t Pairs __attribute__((vector_size(4 * kLanes)));
  auto low = [](Ints x) { return (Pairs)((ShortWords)x << 8) >> 8; };
  auto high = [](Ints x) { return (Pairs)x >> 8; };
  Ints pairs = (Ints)(low(weights[0]) * low(inputs[0]) + high(weights[0]) * high(inputs[0]));
  return sums + (pairs >> 16) + ((Ints)((Words)pairs << 16) >> 16);
}

#endif

// The same as multiply_add where the product is exact, and fast on every CPU.
INLINE Floats exact_multiply_add(Floats a, Floats b, Floats c) {
#ifdef NO_FUSED_MULTIPLY_ADD
  return a * b + c;
#else
  return multiply_add(a, b, c);
#endif
}

#ifdef SHORT_SUMS
INLINE Ints add_shorts(Ints a, Ints b) { return (Ints)((ShortWords)a + (ShortWords)b); }
INLINE Ints dot_quads(Ints sums, const Quads& weights, const Quads& inputs) {
  sums += widen_sums(add_shorts(pair_dots(weights[0], inputs[0]), pair_dots(weights[1], inputs[1])));
  asm("" : "+v"(sums));  // or GCC regroups the additions and runs out of registers
  return sums;
}
#endif

#ifndef FAMILY_avx2
INLINE Bytes low_bytes(Ints x) { return __builtin_convertvector(x, Bytes); }
#endif

}  // namespace
}  // namespace promptmill
