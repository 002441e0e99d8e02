// Brings weights from memory while others are multiplied.
#pragma once

#include "simd.h"

namespace promptmill {
namespace {

constexpr int kPassesPerTile = kHalfPanel / kLanes;
constexpr int kStreamAheadBytes = 4096;

// AMD's AVX-512 cores stream best through the non-temporal hint, which halves the speed of Intel's.
INLINE bool streams_past_caches() {
#ifdef ISA_avx512_vnni
  return __builtin_cpu_is("amd");
#else
  return false;
#endif
}

// Spreads the fetching of weights evenly over the passes through a panel's groups.
class WeightPrefetch {
 public:
  WeightPrefetch(Upcoming panel, Upcoming following, int groups, int tiles)
      : weights_(following), lines_per_group_(ceil_div(panel.lines(), groups * tiles * kPassesPerTile)) {
    // One tile runs at the speed of memory, and so the order of the fetches matters.
    if (tiles > 1) return;
    if (streams_past_caches()) {
      order_ = Order::kShortLead;
      weights_ = panel;
      weights_.next += kStreamAheadBytes;
      if (following.next == panel.end) weights_.end += kStreamAheadBytes;
    } else {
      order_ = Order::kQuartersSideBySide;
      quarter_bytes_ = ceil_div(following.lines(), 4) * kCacheLineBytes;
      weights_.end = weights_.next + quarter_bytes_;
      lines_per_group_ = larger(1, lines_per_group_ / 4);
    }
  }

  INLINE void advance() {
    if (order_ == Order::kNextPanel) return weights_.fetch(lines_per_group_);
    if (order_ == Order::kShortLead) return weights_.fetch<true>(lines_per_group_);
    for (int line = 0; line < lines_per_group_ && !weights_.empty(); ++line, weights_.next += kCacheLineBytes) {
      UNROLLED for (int quarter = 0; quarter < 4; ++quarter) __builtin_prefetch(weights_.next + quarter * quarter_bytes_);
    }
  }

 private:
  enum class Order { kNextPanel, kShortLead, kQuartersSideBySide };

  Upcoming weights_;
  int lines_per_group_, quarter_bytes_ = 0;
  Order order_ = Order::kNextPanel;
};

}  // namespace
}  // namespace promptmill
