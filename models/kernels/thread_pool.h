#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include "kernels.h"

namespace promptmill {

// Runs numbered tasks on the calling thread and its helpers.
//
// Each thread works through a contiguous share, which lets a task prefetch for the next one, and then takes what
// is left of the others' shares, from their far ends. Nobody waits for a helper that has not joined in: other processes share the
// cores, so one may be off the CPU for milliseconds.
class ThreadPool {
 public:
  explicit ThreadPool(int threads);
  ~ThreadPool();

  int threads() const { return int(shares_.size()); }
  int share_begin(int tasks, int thread) const { return int((int64_t(tasks) * thread + threads() - 1) / threads()); }

  // What `thread` fetches instead of spinning. Only that thread may use it.
  Upcoming& upcoming(int thread) { return shares_[thread].upcoming; }

  // Calls body(task, thread) for each task. One caller at a time.
  template <class Body>
  void run(int tasks, const Body& body) {
    if (tasks == 1 || threads() == 1) {
      for (int task = 0; task < tasks; ++task) body(task, 0);
      return;
    }
    run_shared(tasks, &body, [](const void* erased, int task, int thread) { (*static_cast<const Body*>(erased))(task, thread); });
  }

 private:
  using Call = void (*)(const void* body, int task, int thread);

  struct alignas(kCacheLineBytes) Share {
    std::atomic<int64_t> tasks{0};  // the next task in the low half, the end in the high half
    alignas(kCacheLineBytes) Upcoming upcoming;
  };

  void run_shared(int tasks, const void* body, Call call);
  void work(int thread);
  void help(int thread);
  template <class Condition>
  void wait_until(int thread, Condition condition);
  void wake_sleepers();

  // state_ is: the round's number, whether it is open to join, and how many helpers are in it.
  static constexpr uint64_t kHelperMask = 0xffff, kOpen = 1 << 16, kRound = 1 << 17;
  alignas(kCacheLineBytes) std::atomic<uint64_t> state_{0};
  const void* body_ = nullptr;
  Call call_ = nullptr;
  alignas(kCacheLineBytes) std::atomic<int> sleepers_{0};
  std::atomic<bool> stopping_{false};
  std::vector<Share> shares_;
  std::vector<std::thread> helpers_;
  std::mutex mutex_;
  std::condition_variable changed_;
};

}  // namespace promptmill
