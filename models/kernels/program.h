#pragma once

#include <functional>
#include <vector>

#include "experts.h"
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

  const LinearKernels& kernels_for(const Panels& panels) const { return kernels.linear[int(panels.format)]; }

  char* panel_scratch(const Panels& panels, int thread) { return scratch[thread].reserve(2 * panels.bytes_each); }
  double peak_multiply_adds_per_s();

  const Kernels& kernels;
  ThreadPool pool;
  Scratch staged_inputs, expert_rows;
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

  void linear(const Linear& op);
  void experts(const Experts& op);
  void norm(const Norm& op);
  void rotary(const Rotary& op);
  void attention(const Attention& op, bool has_window_pages = false);
  void text_attention(const TextAttention& op);
  void dense_attention(const DenseAttention& op);
  void convolution(const Convolution& op);
  void delta_rule(const DeltaRule& op);
  void activate(Rows x, Rows out, Activation activation);
  // `b` may be narrower than `a`. Each of its columns then applies to an equal run of columns.
  void add(Rows a, Rows b, Rows out);
  void multiply(Rows a, Rows b, Rows out);

  // Only rotary, attention and the recurrent kernels read more of the placement than its token count.
  // Only the first `wanted_rows` get their results.
  void run(Placement placement, int wanted_rows);

 private:
  using RowStep = std::function<void(int first_row, int end_row, const Placement&)>;
  using RowSteps = std::vector<RowStep>;

  template <class Body>
  void add_rowwise(Body body);
  void add_call(std::function<void(const Placement&)> call);
  template <class Then>
  void run_rows(const RowSteps& steps, const Placement& placement, int rows_per_task, Then then);
  template <class Combine>
  void add_elementwise(Rows a, Rows b, Rows out, Combine combine);
  int bands(int rows) const;
  int parts_of(const Linear& op, int rows) const;
  Upcoming first_weights(size_t index, int rows, int thread, size_t most_bytes = 0) const;
  void run_linear(size_t index, const RowSteps& before, const Placement& placement);
  void run_attention(const Attention& op, const Placement& placement);

  Cpu& cpu_;
  std::vector<std::function<void(const Placement&)>> calls_;
  // Steps that work on each row by itself wait here. They run inside the next call's first tasks, which saves a
  // barrier and finds the rows in the cache.
  RowSteps waiting_;
  size_t calls_for_every_row_ = 0;  // the later ones leave nothing in the cache of keys, values or states
  std::vector<Linear> linears_;  // in order, so that each can prefetch the start of the next
};

}  // namespace promptmill
