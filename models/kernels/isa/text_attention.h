// Attention within a whole text, with no cache: one head of one text at a time, in 16-bit levels.
//
// Each query has a lane of its own. So nothing is summed across lanes, and a query's sums run over channels, and then
// over keys, in rising order at every vector width.
#pragma once

#include "pairs.h"

namespace promptmill {
namespace {

constexpr int kTextTileRows = kLanes > 8 ? 8 : 4;  // keys, or queries, that meet each loaded vector
constexpr int kTextTileQueries = 2 * kLanes;
static_assert(kLanes % kTextTileRows == 0 && kTextPadding % kTextTileQueries == 0);

// sums[row][v] is the dot product of `steps` vectors of pairs with as many pairs of the row's factors.
template <int V>
INLINE void multiply_pairs(const Ints* pairs, ptrdiff_t pair_step, const Factor* factors, ptrdiff_t factor_step,
                           ptrdiff_t factor_row, int steps, Ints (&sums)[kTextTileRows][V]) {
  UNROLLED for (int row = 0; row < kTextTileRows; ++row) {
    UNROLLED for (int v = 0; v < V; ++v) sums[row][v] = Ints{};
  }
  _Pragma("GCC unroll 2") for (int step = 0; step < steps; ++step, pairs += pair_step, factors += factor_step) {
    Pairs parts[V];
    UNROLLED for (int v = 0; v < V; ++v) parts[v] = as_pairs(pairs[v]);
    UNROLLED for (int row = 0; row < kTextTileRows; ++row) {
      UNROLLED for (int v = 0; v < V; ++v) sums[row][v] = dot_pairs(sums[row][v], parts[v], factors + row * factor_row);
    }
  }
}

class TextHead {
 public:
  INLINE TextHead(const TextAttention& op, const Run& text, int head, float* scratch)
      : op_(op), tokens_(text.end_token - text.first_token), width_(op.head_width), channels_(round_up(width_, kTextPadding)),
        queries_(part(op.queries, text, head)), out_(part(op.out, text, head)), bias_(op.bias.data ? op.bias[head] : nullptr),
        token_to_fetch_(text.first_token), end_to_fetch_((head + 1) * width_ < op.keys.width ? text.end_token : 0),
        next_column_((head + 1) * width_), tokens_each_fetch_(ceil_div(kTextTileRows * kTextTileQueries, larger(tokens_, 1))) {
    const size_t padded_tokens = round_up(tokens_, kTextPadding);
    auto take = [&scratch](size_t floats) { return (scratch += floats) - floats; };
    query_pairs_ = reinterpret_cast<Ints*>(take(channels_ / 2 * kTextTileQueries));
    scores_ = reinterpret_cast<Floats(*)[2]>(take(padded_tokens * kTextTileQueries));
    weights_ = reinterpret_cast<Factor*>(take(padded_tokens * kTextTileQueries));
    value_pairs_ = reinterpret_cast<Ints*>(take(padded_tokens / 2 * channels_));
    keys_ = reinterpret_cast<Factor*>(take(padded_tokens * channels_));

    const int kv_head = head / (op.queries.width / op.keys.width);
    const Rows keys = part(op.keys, text, kv_head), values = part(op.values, text, kv_head);
    const float top_level = int(__builtin_sqrtf(2e9f / larger(width_, 2)));  // no dot product overflows 32 bits
    float peaks[3];
    find_peaks({queries_, keys, values}, peaks);
    const float key_scale = peaks[1] / top_level;
    query_scale_ = peaks[0] / top_level, value_scale_ = peaks[2] / kTopValueLevel;
    score_scale_ = query_scale_ * key_scale * (op.scale * kLog2OfE);
    store_keys_and_values(keys, splat(1 / key_scale), values, splat(1 / value_scale_));
  }

  // For the V vectors of queries from `first`.
  template <int V>
  INLINE void attend(int first) {
    const int end = smaller(tokens_, first + V * kLanes);
    const int first_key = larger(0, first - op_.before) / kTextTileRows * kTextTileRows;
    const int end_key = round_up(smaller(tokens_, end + op_.after), 2);
    Floats peaks[2], scales[2];
    store_queries(first, V * kLanes);
    score<V>(first, first_key, end_key, peaks);
    weigh<V>(first_key, end_key, peaks, scales);
    add_values(first, end, first_key, end_key, reinterpret_cast<const float*>(scales));
  }

 private:
  static constexpr float kTopValueLevel = 4095;

  INLINE Rows part(Rows whole, const Run& text, int head) const { return {whole[text.first_token] + head * width_, whole.stride, width_}; }

  // Beyond the text and beyond the head, they are 0.
  INLINE Ints levels(Rows x, int token, int channel, Floats inverse_scale) const {
    return token < tokens_ ? nearest(load_some(x[token] + channel, x.width - channel), inverse_scale) : Ints{};
  }

  // In one pass, since a token's three parts lie together and far from the next token's.
  INLINE void find_peaks(const Rows (&parts)[3], float (&peaks)[3]) const {
    Floats own[] = {splat(1e-12f), splat(1e-12f), splat(1e-12f)};
    for (int token = 0; token < tokens_; ++token) {
      for (int i = 0; i < width_; i += kLanes) {
        UNROLLED for (int part = 0; part < 3; ++part) own[part] = larger_magnitude(load_some(parts[part][token] + i, width_ - i), own[part]);
      }
    }
    UNROLLED for (int part = 0; part < 3; ++part) peaks[part] = lane_peak(own[part])[0];
  }

  // A head's part of each row lies far from the next, so the CPU does not fetch the following head's by itself.
  INLINE void fetch_tokens() {
    const int end = smaller(end_to_fetch_, token_to_fetch_ + tokens_each_fetch_);
    for (; token_to_fetch_ < end; ++token_to_fetch_) {
      for (int column = next_column_; column < next_column_ + width_; column += kCacheLineBytes / sizeof(float)) {
        __builtin_prefetch(op_.queries[token_to_fetch_] + column, 0, 2);
        __builtin_prefetch(op_.keys[token_to_fetch_] + column, 0, 2);
        __builtin_prefetch(op_.values[token_to_fetch_] + column, 0, 2);
      }
    }
  }

  // Keys are [key][channel], and values [pair of keys][channel][2].
  INLINE void store_keys_and_values(const Rows keys, Floats key_inverse, const Rows values, Floats value_inverse) {
    const int channels = channels_;
    Factor* key = keys_;
    Ints* pairs = value_pairs_;
    for (int token = 0, end = round_up(tokens_, kTextTileRows); token < end; token += 2, key += 2 * channels) {
      for (int i = 0; i < channels; i += kLanes) {
        store_factors(key + i, levels(keys, token, i, key_inverse));
        store_factors(key + channels + i, levels(keys, token + 1, i, key_inverse));
        *pairs++ = paired(levels(values, token, i, value_inverse), levels(values, token + 1, i, value_inverse));
      }
    }
  }

  // As [pair of channels][query][2].
  INLINE void store_queries(int first, int count) {
    const Floats inverse = splat(1 / query_scale_);
    const Rows queries = queries_;
    int32_t* pairs = reinterpret_cast<int32_t*>(query_pairs_);
    for (int query = 0; query < count; ++query) {
      for (int i = 0; i < queries.width; i += kLanes) {
        int32_t own[kLanes / 2];
        store(own, low_shorts(levels(queries, first + query, i, inverse)));
        UNROLLED for (int pair = 0; pair < kLanes / 2; ++pair) store(pairs + (i / 2 + pair) * kTextTileQueries + query, own[pair]);
      }
    }
  }

  // In powers of two, and minus infinity where the query does not see the key.
  template <int V>
  OUTLINE void score(int first, int first_key, int end_key, Floats (&peaks)[2]) {
    const int tokens = tokens_, before = op_.before, after = op_.after, bias_width = op_.bias.width;
    const Floats scale = splat(score_scale_);
    Floats own_peaks[V];
    UNROLLED for (Floats& peak : own_peaks) peak = splat(-kInfinity);
    for (int key = first_key; key < end_key; key += kTextTileRows) {
      fetch_tokens();
      Ints sums[kTextTileRows][V];
      multiply_pairs(query_pairs_, 2, keys_ + size_t(key) * channels_, 2, channels_, ceil_div(width_, 2), sums);
      Floats(*scores)[2] = scores_ + key;
      UNROLLED for (int row = 0; row < kTextTileRows; ++row) {
        UNROLLED for (int v = 0; v < V; ++v) scores[row][v] = as_floats(sums[row][v]) * scale;
      }
      for (int row = 0; bias_ && row < smaller(kTextTileRows, tokens - key); ++row) {
        UNROLLED for (int v = 0; v < V; ++v) {
          const int at = bias_width / 2 + first + v * kLanes - key - row;
          scores[row][v] = multiply_add(load_some(bias_ + at, bias_width - at), splat(kLog2OfE), scores[row][v]);
        }
      }
      const bool all_are_seen = key + kTextTileRows <= smaller(tokens, first + after + 1) && first + V * kLanes - 1 - key <= before;
      for (int row = 0; !all_are_seen && row < kTextTileRows; ++row) {
        UNROLLED for (int v = 0; v < V; ++v) {
          const Ints distances = lane_numbers() + (first + v * kLanes - key - row);
          const Ints seen = (distances <= before) & (distances >= -after) & splat(key + row < tokens ? -1 : 0);
          scores[row][v] = select(seen, scores[row][v], splat(-kInfinity));
        }
      }
      UNROLLED for (int row = 0; row < kTextTileRows; ++row) {
        UNROLLED for (int v = 0; v < V; ++v) own_peaks[v] = maximum(scores[row][v], own_peaks[v]);
      }
    }
    UNROLLED for (int v = 0; v < V; ++v) peaks[v] = own_peaks[v];
  }

  // Turns the scores into levels, as [pair of keys][query][2], and gives the scale of each query's sums.
  template <int V>
  OUTLINE void weigh(int first_key, int end_key, const Floats (&peaks)[2], Floats (&scales)[2]) {
    Floats(*scores)[2] = scores_;
    Floats totals[V] = {}, factors[V];
    for (int key = first_key; key < end_key; ++key) {
      UNROLLED for (int v = 0; v < V; ++v) totals[v] += scores[key][v] = rough_softmax_weight(scores[key][v] - peaks[v]);
    }
    UNROLLED for (int v = 0; v < V; ++v) {
      factors[v] = minimum(kMostWeightLevels / totals[v], splat(kTopWeightLevel));
      scales[v] = value_scale_ / (factors[v] * totals[v]);
    }
    Factor* weights = weights_;
    for (int key = first_key; key < end_key; key += 2, weights += 2 * kTextTileQueries) {
      const float* roundings = kRoundings + key % kPageTokens;
      UNROLLED for (int v = 0; v < V; ++v) {
        auto level = [&](int i) { return __builtin_convertvector(multiply_add(scores[key + i][v], factors[v], splat(roundings[i])), Ints); };
        store(weights + 2 * v * kLanes, paired(level(0), level(1)));
      }
    }
  }

  OUTLINE void add_values(int first, int end, int first_key, int end_key, const float* scales) {
    const Rows out = out_;
    const int vectors = channels_ / kLanes;
    for (int channel = 0; channel < out.width; channel += 2 * kLanes) {
      const Ints* pairs = value_pairs_ + size_t(first_key / 2) * vectors + channel / kLanes;
      for (int query = 0; first + query < end; query += kTextTileRows) {
        Ints sums[kTextTileRows][2];
        multiply_pairs(pairs, vectors, weights_ + 2 * query, 2 * kTextTileQueries, 2, (end_key - first_key) / 2, sums);
        UNROLLED for (int row = 0; row < kTextTileRows; ++row) {
          if (first + query + row >= end) break;
          UNROLLED for (int v = 0; v < 2; ++v) {
            const int at = channel + v * kLanes;
            store_some(out[first + query + row] + at, out.width - at, as_floats(sums[row][v]) * scales[query + row]);
          }
        }
      }
    }
  }

  const TextAttention& op_;
  const int tokens_, width_, channels_;
  const Rows queries_, out_;
  const float* const bias_;
  int token_to_fetch_, end_to_fetch_, next_column_, tokens_each_fetch_;
  float query_scale_, score_scale_, value_scale_;
  Ints *query_pairs_, *value_pairs_;
  Floats (*scores_)[2];
  Factor *keys_, *weights_;
};

void attend_text(const TextAttention& op, const Run& text, int head, float* scratch) {
  TextHead attention(op, text, head, scratch);
  for (int first = 0, tokens = text.end_token - text.first_token; first < tokens; first += kTextTileQueries) {
    tokens - first > kLanes ? attention.attend<2>(first) : attention.attend<1>(first);
  }
}

}  // namespace
}  // namespace promptmill
