// A mixture of experts. A step's rows are grouped by expert, so each expert's weights are read once, by the same
// kernels as any other matrix. A row's products do not depend on their group, and are added up best expert first.
#include "experts.h"

#include <algorithm>
#include <numeric>

#include "program.h"

namespace promptmill {
namespace {

// One expert's matrix, and the rows that chose it.
struct Product {
  Linear linear;
  int rows;
  size_t staged_at = 0;
};

// The matrices have one shape, so task t is panel t % panels of product t / panels.
int task_count(const std::vector<Product>& products) { return int(products.size()) * products[0].linear.panels.count; }

// From the task's panel on, but not beyond its matrix.
Upcoming weights_of(const std::vector<Product>& products, int task, size_t most_bytes) {
  if (task < 0 || task >= task_count(products)) return {};
  const Panels& matrix = products[task / products[0].linear.panels.count].linear.panels;
  const int panel = task % matrix.count;
  return {matrix.data + panel * matrix.bytes_each, std::min(most_bytes, (matrix.count - panel) * matrix.bytes_each)};
}

void multiply_all(Cpu& cpu, std::vector<Product>& products, const Following& following) {
  ThreadPool& pool = cpu.pool;
  std::vector<std::pair<const Product*, int>> tiles;
  size_t staged_bytes = 0;
  for (Product& product : products) {
    const LinearKernels& kernels = cpu.kernels_for(product.linear.panels);
    product.staged_at = staged_bytes += -staged_bytes % kCacheLineBytes;  // the formats differ in alignment
    for (int tile = 0; tile * kernels.tile_rows < product.rows; ++tile) {
      tiles.emplace_back(&product, tile);
      staged_bytes += kernels.staged_tile_bytes(product.linear.x.width);
    }
  }
  char* staged = cpu.staged_inputs.reserve(staged_bytes);
  pool.run(int(tiles.size()), [&](int task, int) {
    const auto [product, tile] = tiles[task];
    cpu.kernels_for(product->linear.panels).stage_tile(product->linear, product->rows, tile, staged + product->staged_at);
  });

  const int panels = products[0].linear.panels.count, tasks = task_count(products);
  pool.run(tasks, [&](int task, int thread) {
    const Product& product = products[task / panels];
    const LinearKernels& kernels = cpu.kernels_for(product.linear.panels);
    const int own_begin = pool.share_begin(tasks, thread), own_end = pool.share_begin(tasks, thread + 1);
    const int next_task = own_begin <= task && task < own_end ? task + 1 : task - 1;
    if (task == own_begin) pool.upcoming(thread) = {};
    if (task + 1 == own_end) pool.upcoming(thread) = following(thread);
    kernels.multiply_panel(product.linear, product.rows, 0, ceil_div(product.rows, kernels.tile_rows), task % panels,
                           staged + product.staged_at, weights_of(products, next_task, product.linear.panels.bytes_each),
                           cpu.panel_scratch(product.linear.panels, thread));
  });
}

}  // namespace

void run_experts(Cpu& cpu, const Experts& op, int rows, const Following& following) {
  // Choice c is the expert that row c / chosen ranks c % chosen.
  const int chosen = op.routing.chosen, choices = rows * chosen, count = int(op.expand.size()), width = op.out.width;
  std::vector<int32_t> experts(choices);
  std::vector<float> shares(choices);
  cpu.pool.run(rows, [&](int row, int thread) {
    float* scratch = reinterpret_cast<float*>(cpu.scratch[thread].reserve(2 * count * sizeof(float)));
    cpu.kernels.route(op.routing, row, scratch, &experts[row * chosen], &shares[row * chosen]);
  });

  // Each choice gets a slot, and an expert's slots are consecutive.
  std::vector<int32_t> first_slots(count + 1), slot_of_choice(choices), row_of_slot(choices);
  for (int expert : experts) ++first_slots[expert + 1];
  std::partial_sum(first_slots.begin(), first_slots.end(), first_slots.begin());
  std::vector<int32_t> next_slots = first_slots;
  for (int choice = 0; choice < choices; ++choice) {
    slot_of_choice[choice] = next_slots[experts[choice]]++;
    row_of_slot[slot_of_choice[choice]] = choice / chosen;
  }

  // An odd number of cache lines keeps one column of many slots out of one set of the cache.
  const int stride = (ceil_div(op.inner_width + width, kHalfPanel) | 1) * kHalfPanel;
  float* slots = reinterpret_cast<float*>(cpu.expert_rows.reserve(size_t(choices) * stride * sizeof(float)));
  auto inner_from = [&](int slot) { return Rows{slots + ptrdiff_t(slot) * stride + width, stride, op.inner_width}; };
  auto results_from = [&](int slot) { return Rows{slots + ptrdiff_t(slot) * stride, stride, width}; };
  std::vector<Product> expanding, shrinking;
  for (int expert = 0; expert < count; ++expert) {
    const int first = first_slots[expert], taken = first_slots[expert + 1] - first;
    if (!taken) continue;
    expanding.push_back({{op.x, inner_from(first), {}, op.expand[expert], nullptr, op.activation, true, &row_of_slot[first]}, taken});
    shrinking.push_back({{inner_from(first), results_from(first), {}, op.shrink[expert], nullptr, Activation::identity, false}, taken});
  }
  multiply_all(cpu, expanding, [&](int thread) {
    return weights_of(shrinking, cpu.pool.share_begin(task_count(shrinking), thread), kIdleFetchBytes);
  });
  multiply_all(cpu, shrinking, following);

  cpu.pool.run(rows, [&](int row, int) {
    float* out = op.out[row];
    std::fill_n(out, width, 0.0f);
    for (int choice = row * chosen; choice < (row + 1) * chosen; ++choice) {
      const float* result = results_from(slot_of_choice[choice]).data;
      std::transform(out, out + width, result, out, [share = shares[choice]](float sum, float x) { return sum + share * x; });
    }
    if (op.residual.data) std::transform(out, out + width, op.residual[row], out, std::plus<float>());
  });
}

}  // namespace promptmill
