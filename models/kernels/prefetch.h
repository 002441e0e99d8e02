// Memory that a thread will soon read, fetched a little at a time while it does something else.
#pragma once

#include <cstddef>

namespace promptmill {

constexpr int kCacheLineBytes = 64;
constexpr size_t kIdleFetchBytes = 256 * 1024;  // what a waiting thread fetches: well within a core's L2 cache

struct Upcoming {
  const char *next = nullptr, *end = nullptr;

  Upcoming() = default;
  __attribute__((always_inline)) Upcoming(const void* data, size_t bytes)
      : next(static_cast<const char*>(data)), end(next + bytes) {}

  __attribute__((always_inline)) bool empty() const { return next >= end; }
  __attribute__((always_inline)) int lines() const { return int((end - next) / kCacheLineBytes); }

  // Lines that are read only once are marked so, and then do not push the others out of the caches.
  template <bool ReadOnce = false>
  __attribute__((always_inline)) void fetch(int lines) {
    if (empty()) return;
    for (int line = 0; line < lines; ++line, next += kCacheLineBytes) __builtin_prefetch(next, 0, ReadOnce ? 0 : 2);
  }
};

}  // namespace promptmill
