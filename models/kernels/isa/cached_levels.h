// The two arithmetics of attention over the cache. In both, a lane holds four bytes of levels, and sums are exact.
//
//   key_scale(key), query_scale(query)     what one level stands for
//   store_query(to, query, inverse_scale)  as the factors of keys. first_sum(to) is what a score's sum starts from.
//   store_weights(row, position, levels)   as the factors of values, kWeightBytes to a position
//   dot_keys, dot_values(sums, lane, to)   add to each lane its dot product with four bytes of factors
#pragma once

#include "pairs.h"

namespace promptmill {
namespace {

// It stays finite, even after a NaN, because masked positions are multiplied by 0 and not skipped.
INLINE float finite_peak(const float* x, int width) {
  Floats peak = splat(1e-10f);
  for (int i = 0; i < width; i += kLanes) peak = larger_magnitude(load_some(x + i, width - i), peak);
  return minimum(lane_peak(peak), splat(1e30f))[0];
}

struct ShortLevels {
  using Level = int16_t;
  using Lane = Pairs;
  static constexpr int kPerLane = 2, kWeightBytes = 2;
  static constexpr Level kKeyOffset = 0;
  static constexpr float kTopValue = 4095, kTopWeight = kTopWeightLevel;

  static INLINE Shorts narrowed(Ints levels) { return low_shorts(levels); }
  static INLINE float most_weight(int) { return kMostWeightLevels; }

  // At this length no level overflows 16 bits, and no dot product overflows 32.
  static INLINE float key_scale(const float* x, int width) {
    const Floats squares = ordered_sum(width, [=](Floats sum, int i) INLINE_LAMBDA {
      const Floats part = load_some(x + i, width - i);
      return multiply_add(part, part, sum);
    });
    return __builtin_sqrtf(squares[0] + 1e-23f) * (1 / 32760.f);
  }
  static INLINE float query_scale(const float* x, int width) { return key_scale(x, width); }

  static INLINE void store_query(char* to, const float* x, int width, Floats inverse_scale) {
    for (int i = 0; i < round_up(width, kPageTokens); i += kLanes) {
      store(to + i * sizeof(Level), narrowed(nearest(load_some(x + i, width - i), inverse_scale)));
    }
  }
  static INLINE Ints first_sum(const char*) { return Ints{}; }
  static INLINE void store_weights(char* row, unsigned position, Ints levels) { store(row + position * kWeightBytes, narrowed(levels)); }

  static INLINE Lane lane(const char* from) { return as_pairs(load<Ints>(from)); }
  static INLINE Ints dot_keys(Ints sums, const Lane& keys, const char* two) { return dot_pairs(sums, keys, reinterpret_cast<const Factor*>(two)); }
  static INLINE Ints dot_values(Ints sums, const Lane& values, const char* two) { return dot_keys(sums, values, two); }
};

// For rotated heads, at twice the speed or more. A weight needs more than a byte, so it has two digits. The high one
// is 0 in most pages, and is not multiplied there.
struct ByteLevels {
  using Level = int8_t;
  using Lane = Ints;
  static constexpr int kPerLane = 4, kWeightBytes = 4;
  static constexpr Level kKeyOffset = kDotsOffsetWeights ? -128 : 0;  // as bits, it adds 128
  static constexpr int kDigitBits = 7, kHighDigitsAt = 4;  // four positions' low digits come first, and then their high ones
  static constexpr float kTopValue = 127, kTopWeight = (1 << 2 * kDigitBits) - 2;

  static INLINE Bytes narrowed(Ints levels) { return low_bytes(levels); }
  // Rounding then costs about a thousandth of a value, however many positions there are.
  static INLINE float most_weight(int positions) { return 2048 + 8 * positions; }

  static INLINE float key_scale(const float* x, int width) { return finite_peak(x, width) * (1 / kTopValue); }

  // A pair's magnitudes add up to 128 at most, as in rotated_inputs.h.
  static INLINE float query_scale(const float* x, int) {
    Floats pairs = splat(1e-10f);
    UNROLLED for (int i = 0; i < kRotatedHead; i += kLanes) {
      const Floats own = magnitude(load<Floats>(x + i));
      pairs = larger_magnitude(own + swap_lanes<1>(own), pairs);
    }
    return lane_peak(pairs)[0] * (1 / 127.f);
  }

  static INLINE void store_query(char* to, const float* x, int, Floats inverse_scale) {
    Ints total = {};
    UNROLLED for (int i = 0; i < kRotatedHead; i += kLanes) {
      const Ints levels = nearest(load<Floats>(x + i), inverse_scale);
      store(to + i, narrowed(levels));
      total += levels;
    }
    store(to + kRotatedHead, (lane_sum((Words)total) * unsigned(kKeyOffset))[0]);
  }
  static INLINE Ints first_sum(const char* query) { return splat(load<int32_t>(query + kRotatedHead)); }

  static INLINE void store_weights(char* row, unsigned position, Ints levels) {
    store(row + position * kWeightBytes, bytes_by_place((Ints)((Words)levels + (Words)(levels & -(1 << kDigitBits)))));
  }

  static INLINE Lane lane(const char* from) { return load<Ints>(from); }
  static INLINE Ints dot_keys(Ints sums, Lane keys, const char* four) { return dot_bytes(sums, keys, splat(load<int32_t>(four))); }
  static INLINE Ints dot_values(Ints sums, Lane values, const char* four) { return dot_bytes(sums, splat(load<int32_t>(four)), values); }

 private:
  // Where kDotsOffsetWeights, the `first` are unsigned. No pair of products exceeds 16 bits.
  static INLINE Ints dot_bytes(Ints sums, Ints first, Ints second) {
#ifdef SHORT_SUMS
    keep_in_register(sums += widen_sums(pair_dots(first, second)));
    return sums;
#else
    return dot_quads(sums, Quads{first}, Quads{second});
#endif
  }

  // Of each four lanes: their first bytes, and then their second ones. The rest is 0.
  static INLINE Ints bytes_by_place(Ints x) {
#ifdef FAMILY_avx512
    return (Ints)_mm512_shuffle_epi8((__m512i)x, _mm512_set4_epi32(-1, -1, 0x0d090501, 0x0c080400));
#elif defined(FAMILY_avx2)
    return (Ints)_mm256_shuffle_epi8((__m256i)x, _mm256_setr_epi32(0x0c080400, 0x0d090501, -1, -1, 0x0c080400, 0x0d090501, -1, -1));
#else
    const Bytes first = low_bytes(x), second = low_bytes(x >> 8);
    return Ints{load<int32_t>(&first), load<int32_t>(&second)};
#endif
  }
};

// Sets one level in each lane. Another thread may be writing the others.
template <class Level>
INLINE void store_in_lanes(Level* to, Ints levels) {
#ifdef FAMILY_avx512
  if constexpr (sizeof(Level) == 1) _mm512_mask_storeu_epi8(to, 0x1111111111111111, (__m512i)levels);
  if constexpr (sizeof(Level) == 2) _mm512_mask_storeu_epi16(to, 0x55555555, (__m512i)levels);
#else
  UNROLLED for (int lane = 0; lane < kLanes; ++lane) to[lane * 4 / sizeof(Level)] = Level(levels[lane]);
#endif
}

}  // namespace
}  // namespace promptmill
