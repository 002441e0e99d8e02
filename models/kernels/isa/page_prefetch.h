// Brings the next tile's pages from memory while one tile of attention computes.
#pragma once

#include "kv_cache.h"

namespace promptmill {
namespace {

class PagePrefetch {
 public:
  // Unless the tile `follows_previous`, nobody has fetched its own pages, and they come first.
  PagePrefetch(const Attention& op, const Placement& placement, const HeadCache& cache, int first_token, int end_token,
               bool follows_previous)
      : op_(op), placement_(placement), cache_(cache), token_(follows_previous ? end_token : first_token),
        end_token_(smaller(2 * end_token - first_token, placement.tokens)),
        lines_each_(4 * op.level_bytes), offset_(cache.scales_at) {
    const Reach first = reach_of(op, placement, first_token);
    pages_computed_ = first.end_page() - first.first_page();
    for (int token = first_token + 1; token < end_token; ++token) pages_computed_ += new_pages(token).count;
    for (int token = token_; token < end_token_; ++token) pages_wanted_ += new_pages(token).count;
    pages_wanted_ = round_up(pages_wanted_, kSideBySide);
  }

  // Call it for each run of products. Fetches that all came at the start would stall the tile.
  INLINE void advance() {
    if ((credit_ += pages_wanted_) < pages_computed_) return;
    credit_ -= pages_computed_;
    if (offset_ >= cache_.scales_at && !open_pages()) return;
    for (int line = 0; line < lines_each_; ++line) {
      UNROLLED for (const char* page : open_) __builtin_prefetch(page + offset_ + line * kCacheLineBytes, 0, 2);
    }
    offset_ += lines_each_ * kCacheLineBytes;
  }

 private:
  // Pages lie far apart. Memory delivers four of them side by side half as fast again as one after another.
  static constexpr int kSideBySide = 4;

  struct Pages {
    const int32_t* next;
    int count;
  };

  // Those that the token needs, and the one before it did not.
  INLINE Pages new_pages(int token) const {
    const Reach reach = reach_of(op_, placement_, token);
    const int first = larger(reach.first_page(), token ? common_end_page(reach, reach_of(op_, placement_, token - 1)) : 0);
    return {reach.pages + first, reach.end_page() - first};
  }

  INLINE bool open_pages() {
    for (int i = 0; i < kSideBySide; ++i) {
      while (left_.count == 0 && token_ < end_token_) left_ = new_pages(token_++);
      if (left_.count == 0 && i == 0) {
        pages_wanted_ = credit_ = 0;
        return false;
      }
      if (left_.count == 0) {
        open_[i] = open_[0];
        continue;
      }
      const int page = *left_.next++;
      --left_.count;
      open_[i] = cache_.keys(page);
      __builtin_prefetch(cache_.key_scales(page), 0, 2), __builtin_prefetch(cache_.value_scales(page), 0, 2);
    }
    offset_ = 0;
    return true;
  }

  const Attention& op_;
  const Placement& placement_;
  const HeadCache& cache_;
  int token_, end_token_;
  int pages_computed_, pages_wanted_ = 0;
  int64_t credit_ = 0;
  Pages left_{};
  const char* open_[kSideBySide];
  int lines_each_, offset_;
};

}  // namespace
}  // namespace promptmill
