#pragma once

#include <functional>
#include <vector>

#include "kernels.h"
#include "thread_pool.h"

namespace promptmill {

// An instruction set, the threads that run it, and their working memory.
struct Cpu {
  Cpu(const Kernels& kernels, int threads) : kernels(kernels), pool(threads), scratch(threads) {}

  struct alignas(kCacheLineBytes) Line {
    char bytes[kCacheLineBytes];
  };
  struct alignas(kCacheLineBytes) Scratch {
    std::vector<Line> lines;
    int last_task = -1;

    char* reserve(size_t bytes) {
      if (lines.size() * sizeof(Line) <= bytes) lines.resize(bytes / sizeof(Line) + 1);
      return lines.front().bytes;
    }
  };

  const Kernels& kernels;
  ThreadPool pool;
  Scratch staged_inputs;
  std::vector<Scratch> scratch;  // one for each thread
};

// Each row attends to its own few keys and values, which are given as [row][entry][channel].
struct DenseAttention {
  Rows queries, keys, values, out;
  const int32_t* visible;  // entries that each row sees
  int head_width;
};

// A list of kernel calls over fixed buffers. Python records it once and then runs it with any number of rows,
// so a whole forward pass takes one call and no GIL. The recorder keeps the buffers alive.
class Program {
 public:
  explicit Program(Cpu& cpu) : cpu_(cpu) {}

  void linear(const Linear& op, bool int8);
  void norm(const Norm& op);
  void rotary(const Rotary& op);
  void attention(const Attention& op);
  void dense_attention(const DenseAttention& op);
  void activate(Rows x, Rows out, Activation activation);
  // `b` may be one column wide, and then applies to its whole row.
  void add(Rows a, Rows b, Rows out);
  void multiply(Rows a, Rows b, Rows out);

  // Only rotary and attention read more of the placement than its token count.
  void run(const Placement& placement);

 private:
  template <class Body>
  void add_rowwise(Body body);
  template <class Combine>
  void add_elementwise(Rows a, Rows b, Rows out, Combine combine);
  int bands(int rows) const;
  void run_linear(size_t index, const LinearKernels& kernels, int rows);
  void run_attention(const Attention& op, const Placement& placement);

  Cpu& cpu_;
  std::vector<std::function<void(const Placement&)>> calls_;
  std::vector<Linear> linears_;  // in order, so that each can prefetch the start of the next
};

}  // namespace promptmill
