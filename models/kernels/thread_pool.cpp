#include "thread_pool.h"

#include <chrono>

namespace promptmill {
namespace {

// Long enough to bridge the Python between two small steps, short enough to free the core when a thread is held up.
constexpr std::chrono::microseconds kSpinTime{400};
constexpr int kLinesPerCheck = 8;
constexpr int64_t kEndUnit = int64_t(1) << 32;

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace

ThreadPool::ThreadPool(int threads) : shares_(threads) {
  for (int thread = 1; thread < threads; ++thread) helpers_.emplace_back([this, thread] { help(thread); });
}

ThreadPool::~ThreadPool() {
  stopping_ = true;
  wake_sleepers();
  for (std::thread& helper : helpers_) helper.join();
}

template <class Condition>
void ThreadPool::wait_until(int thread, Condition condition) {
  for (Upcoming& ahead = upcoming(thread); !ahead.empty(); ahead.fetch(kLinesPerCheck)) {
    if (condition()) return;
  }
  if (condition()) return;
  auto spin_end = std::chrono::steady_clock::now() + kSpinTime;
  do {
    for (int spin = 0; spin < 32; ++spin) {
      if (condition()) return;
      relax();
    }
    std::this_thread::yield();  // to Redis, the API, or the very thread that this one waits for
  } while (std::chrono::steady_clock::now() < spin_end);
  std::unique_lock lock(mutex_);
  ++sleepers_;
  changed_.wait(lock, condition);
  --sleepers_;
}

void ThreadPool::wake_sleepers() {
  if (sleepers_ == 0) return;
  { std::lock_guard lock(mutex_); }  // a sleeper is either before its last check or already waiting
  changed_.notify_all();
}

void ThreadPool::run_shared(int tasks, const void* body, Call call) {
  for (int thread = 0; thread < threads(); ++thread) {
    int64_t share = share_begin(tasks, thread) + share_begin(tasks, thread + 1) * kEndUnit;
    shares_[thread].tasks.store(share, std::memory_order_relaxed);
  }
  body_ = body;
  call_ = call;
  state_ += kRound + kOpen;
  wake_sleepers();
  work(0);
  state_ -= kOpen;
  wait_until(0, [this] { return (state_ & kHelperMask) == 0; });
}

void ThreadPool::work(int thread) {
  for (int offset = 0; offset < threads(); ++offset) {
    Share& share = shares_[(thread + offset) % threads()];
    while (true) {
      int64_t tasks = share.tasks.fetch_add(offset == 0 ? 1 : -kEndUnit, std::memory_order_relaxed);
      int next = int32_t(tasks), end = int(tasks >> 32);
      if (next >= end) break;
      call_(body_, offset == 0 ? next : end - 1, thread);
    }
  }
}

void ThreadPool::help(int thread) {
  uint64_t last_round = 0;
  while (true) {
    // Any new round ends the wait, even one that has closed again, so a helper stays awake through short rounds.
    wait_until(thread, [&] { return state_ / kRound != last_round || stopping_; });
    if (stopping_) return;
    uint64_t state = state_;
    while ((state & kOpen) && !state_.compare_exchange_weak(state, state + 1)) {}
    last_round = state / kRound;
    if (!(state & kOpen)) continue;
    work(thread);
    if ((--state_ & (kOpen | kHelperMask)) == 0) wake_sleepers();
  }
}

}  // namespace promptmill
