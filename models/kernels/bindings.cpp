// The Python module. models/_kernels.pyi describes it, and only models/ops/ calls it.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <stdexcept>

#include "dispatch.h"
#include "program.h"
#include "quantiser.h"
#include "rotation.h"
#include "sampler.h"

namespace nb = nanobind;
using namespace nb::literals;
using namespace promptmill;

namespace {

// Outputs are declared read-only too: recorded buffers are read-only to Python, and only kernels write them.
using Matrix = nb::ndarray<const float, nb::ndim<2>, nb::device::cpu>;
template <class Item, int Dimensions = 1>
using Dense = nb::ndarray<const Item, nb::ndim<Dimensions>, nb::c_contig, nb::device::cpu>;
template <class Item, int Dimensions = 1>
using Written = nb::ndarray<Item, nb::ndim<Dimensions>, nb::c_contig>;

void require(bool condition, const char* what) {
  if (!condition) throw std::invalid_argument(what);
}

Rows rows_of(const Matrix& matrix) {
  if (!matrix.is_valid()) return {};
  require(matrix.shape(1) == 1 || matrix.stride(1) == 1, "a row's values must be adjacent");
  return {const_cast<float*>(matrix.data()), matrix.stride(0), int(matrix.shape(1))};
}

std::vector<std::string> supported_names() {
  std::vector<std::string> names;
  for (const Kernels* kernels : supported_kernels()) names.push_back(kernels->name);
  return names;
}

void construct_cpu(Cpu* cpu, const std::string& name, int threads) {
  require(threads >= 1, "at least one thread is needed");
  for (const Kernels* kernels : supported_kernels()) {
    if (name == kernels->name) return void(new (cpu) Cpu(*kernels, threads));
  }
  throw std::invalid_argument("this CPU cannot run the kernel " + name);
}

void sample_rows(Cpu& cpu, Matrix logits, Written<uint8_t> records, Dense<uint32_t, 2> masks) {
  require(records.size() == logits.shape(0) * sizeof(Draw), "each row of logits needs one draw");
  require(masks.shape(0) == 0 || masks.shape(1) * 32 >= logits.shape(1), "a mask needs a bit for each token");
  Rows rows = rows_of(logits);
  Draw* draws = reinterpret_cast<Draw*>(records.data());
  nb::gil_scoped_release unlocked;
  cpu.pool.run(int(logits.shape(0)), [&](int row, int) {
    Draw& draw = draws[row];
    if (draw.mask >= 0) cpu.kernels.mask_logits(rows[row], rows.width, masks.data() + draw.mask * masks.shape(1));
    draw.token = sample(cpu.kernels, rows[row], rows.width, draw);
  });
}

void round_rotated(Dense<float, 2> weights, std::vector<int> guarded, Written<uint8_t, 2> levels, Written<uint8_t, 2> grids,
                   Written<float> scales) {
  const size_t rows = weights.shape(0), inputs = weights.shape(1), width = rotated_width(int(inputs)), grid_bytes = width / kGroupInputs * 2;
  require(levels.shape(0) == rows && levels.shape(1) == width && scales.size() == rows, "each row needs its levels and a scale");
  require(!grids.is_valid() || grids.size() == rows * grid_bytes, "each group of weights needs one grid");
  for (int input : guarded) require(input >= 0 && size_t(input) < inputs, "there is no such input");
  nb::gil_scoped_release unlocked;
  const Quantiser quantiser(int(inputs), guarded);
  for (size_t row = 0; row < rows; ++row) {
    uint8_t* own_grids = grids.is_valid() ? grids.data() + row * grid_bytes : nullptr;
    scales.data()[row] = quantiser.round(weights.data() + row * inputs, levels.data() + row * width, own_grids);
  }
}

using Packed = std::pair<Dense<uint8_t, 2>, Format>;

size_t panel_bytes(Format format, int inputs) {
  if (format == Format::int8) return kPanelOutputs * (sizeof(float) + rotated_width(inputs));
  if (format == Format::int4) return kPanelOutputs * (sizeof(float) + rotated_width(inputs) / kGroupInputs * (kGroupInputs / 2 + 2));
  const int group_bytes = format == Format::q8 ? kGroupInputs + 2 : format == Format::q4 ? kGroupInputs / 2 + 4 : 2 * kGroupInputs;
  return size_t(kPanelOutputs) * ceil_div(inputs, kGroupInputs) * group_bytes;
}

Panels panels_of(const Packed& packed, int inputs, int outputs, bool gated) {
  const auto& [bytes, format] = packed;
  require(bytes.shape(1) == panel_bytes(format, inputs), "the input does not fit the weights");
  require(int(bytes.shape(0)) == ceil_div(outputs, gated ? kHalfPanel : kPanelOutputs), "the output does not fit the weights");
  return {reinterpret_cast<const char*>(bytes.data()), bytes.shape(1), int(bytes.shape(0)), format};
}

void add_linear(Program& program, Matrix x, Packed packed, Dense<float> bias, Activation activation, bool gated,
                Matrix residual, Matrix out) {
  require(!residual.is_valid() || residual.shape(1) == out.shape(1), "the residual does not fit the output");
  program.linear({rows_of(x), rows_of(out), rows_of(residual), panels_of(packed, int(x.shape(1)), int(out.shape(1)), gated),
                  bias.data(), activation, gated});
}

void add_experts(Program& program, Matrix x, Matrix logits, std::vector<Packed> expand, std::vector<Packed> shrink,
                 int inner_width, Activation activation, int chosen, bool sigmoid, bool normalised, float epsilon,
                 Dense<float> bias, Dense<float> scales, Matrix residual, Matrix out) {
  const size_t count = logits.shape(1);
  require(expand.size() == count && shrink.size() == count, "each logit needs an expert");
  require((!bias.is_valid() || bias.size() == count) && (!scales.is_valid() || scales.size() == count),
          "each expert needs a bias and a scale");
  require(chosen >= 1 && size_t(chosen) <= count, "there are too few experts to choose from");
  require(!residual.is_valid() || residual.shape(1) == out.shape(1), "the residual does not fit the output");
  Experts op{rows_of(x), rows_of(out), rows_of(residual),
             {rows_of(logits), chosen, sigmoid, normalised, epsilon, bias.data(), scales.data()}, {}, {}, inner_width, activation};
  for (const Packed& packed : expand) op.expand.push_back(panels_of(packed, op.x.width, inner_width, true));
  for (const Packed& packed : shrink) op.shrink.push_back(panels_of(packed, inner_width, op.out.width, false));
  program.experts(op);
}

void add_convolution(Program& program, Matrix x, Matrix weights, Activation activation, Matrix states, Matrix out) {
  require(weights.shape(1) == x.shape(1), "the weights do not fit the input");
  require(states.shape(1) >= (weights.shape(0) - 1) * x.shape(1), "the input does not fit the state");
  program.convolution({rows_of(x), rows_of(out), rows_of(states), rows_of(weights), int(weights.shape(0)), activation});
}

void add_delta_rule(Program& program, Matrix queries, Matrix keys, Matrix values, Matrix strengths, Matrix steps,
                    Dense<float> rates, int key_width, Matrix states, Matrix out) {
  const size_t heads = rates.size(), key_heads = keys.shape(1) / key_width;
  const int value_width = int(values.shape(1) / heads);
  require(queries.shape(1) == keys.shape(1) && key_heads && heads % key_heads == 0, "the heads do not match");
  require(strengths.shape(1) == heads && steps.shape(1) == heads, "each value head needs a strength and a step");
  require(states.shape(1) == heads * key_width * round_up(value_width, kStripColumns), "the values do not fit the state");
  program.delta_rule({rows_of(queries), rows_of(keys), rows_of(values), rows_of(out), rows_of(states), rows_of(strengths),
                      rows_of(steps), rates.data(), key_width, value_width});
}

void add_norm(Program& program, Matrix x, Dense<float> gain, Dense<float> bias, float epsilon, bool centered, Matrix out) {
  require(x.shape(1) % gain.size() == 0 && (!bias.is_valid() || bias.size() == gain.size()), "the gain does not fit the input");
  program.norm({rows_of(x), rows_of(out), gain.data(), bias.data(), int(gain.size()), epsilon, centered});
}

void add_rotary(Program& program, Matrix x, Matrix angles, int head_width, Matrix out) {
  require(int(angles.shape(1)) <= head_width && x.shape(1) % head_width == 0, "the angles do not fit the heads");
  program.rotary({rows_of(x), rows_of(out), rows_of(angles), head_width});
}

// `cache` is one layer of every page: [page][kv head][keys and values].
void add_attention(Program& program, Matrix queries, Matrix keys, Matrix values, nb::ndarray<uint8_t, nb::ndim<3>> cache,
                   int window, bool has_window_pages, float scale, int level_bytes, Matrix out) {
  int kv_heads = int(cache.shape(1)), head_width = int(keys.shape(1)) / kv_heads;
  require(values.shape(1) == keys.shape(1) && queries.shape(1) % keys.shape(1) == 0, "the heads do not match");
  const Attention op{rows_of(queries), rows_of(keys), rows_of(values), rows_of(out), reinterpret_cast<char*>(cache.data()),
                     cache.stride(0), head_width, kv_heads, int(queries.shape(1) / keys.shape(1)), window, scale, level_bytes};
  require(int(cache.shape(2)) == head_page_bytes(op), "the keys do not fit the cache");
  require(level_bytes == 2 || head_width == kRotatedHead, "such keys cannot be rotated");
  program.attention(op, has_window_pages);
}

void add_text_attention(Program& program, Matrix queries, Matrix keys, Matrix values, Matrix bias, int head_width, int before,
                        int after, float scale, Matrix out) {
  require(values.shape(1) == keys.shape(1) && queries.shape(1) % keys.shape(1) == 0 && keys.shape(1) % head_width == 0,
          "the heads do not match");
  require(!bias.is_valid() || (bias.shape(0) * head_width == queries.shape(1) && bias.shape(1) % 2), "the bias does not fit the heads");
  program.text_attention({rows_of(queries), rows_of(keys), rows_of(values), rows_of(out), rows_of(bias), head_width, before, after, scale});
}

void add_dense_attention(Program& program, Matrix queries, Matrix keys, Matrix values, Dense<int32_t> visible, int head_width,
                         Matrix out) {
  program.dense_attention({rows_of(queries), rows_of(keys), rows_of(values), rows_of(out), visible.data(), head_width});
}

template <void (Program::*Combine)(Rows, Rows, Rows)>
void add_elementwise(Program& program, Matrix a, Matrix b, Matrix out) {
  require(b.shape(1) && a.shape(1) % b.shape(1) == 0, "the operands do not match");
  (program.*Combine)(rows_of(a), rows_of(b), rows_of(out));
}

}  // namespace

NB_MODULE(_kernels, module) {
  nb::set_leak_warnings(false);  // an engine may still be alive when the interpreter exits
  module.def("supported", supported_names);
  module.def("round_rotated", round_rotated, "weights"_a, "guarded"_a, nb::arg("levels").noconvert(), nb::arg("grids").noconvert().none(),
             nb::arg("scales").noconvert());

  nb::enum_<Activation>(module, "Activation")
      .value("identity", Activation::identity)
      .value("silu", Activation::silu)
      .value("gelu", Activation::gelu)
      .value("gelu_tanh", Activation::gelu_tanh)
      .value("relu", Activation::relu)
      .value("sigmoid", Activation::sigmoid)
      .value("tanh", Activation::tanh)
      .value("rough_gelu", Activation::rough_gelu);
  nb::enum_<Format>(module, "Format")
      .value("int8", Format::int8)
      .value("int4", Format::int4)
      .value("q8", Format::q8)
      .value("q4", Format::q4)
      .value("bf16", Format::bf16);

  nb::class_<Cpu>(module, "Cpu")
      .def("__init__", construct_cpu)
      .def("sample", sample_rows)
      .def("peak_multiply_adds_per_s", &Cpu::peak_multiply_adds_per_s, nb::call_guard<nb::gil_scoped_release>())
      .def("log_normalizer", [](Cpu& cpu, Dense<float> logits) { return log_normalizer(cpu.kernels, logits.data(), int(logits.size())); });

  // A converted array would be a temporary copy, gone by the time the program runs.
  auto array = [](const char* name) { return nb::arg(name).noconvert(); };
  nb::class_<Program>(module, "Program")
      .def(nb::init<Cpu&>(), nb::keep_alive<1, 2>())
      .def("linear", add_linear, array("x"), array("packed"), array("bias").none(), "activation"_a, "gated"_a,
           array("residual").none(), array("out"))
      .def("experts", add_experts, array("x"), array("logits"), array("expand"), array("shrink"), "inner_width"_a,
           "activation"_a, "chosen"_a, "sigmoid"_a, "normalised"_a, "epsilon"_a, array("bias").none(), array("scales").none(),
           array("residual").none(), array("out"))
      .def("convolution", add_convolution, array("x"), array("weights"), "activation"_a, array("states"), array("out"))
      .def("delta_rule", add_delta_rule, array("queries"), array("keys"), array("values"), array("strengths"), array("steps"),
           array("rates"), "key_width"_a, array("states"), array("out"))
      .def("norm", add_norm, array("x"), array("gain"), array("bias").none(), "epsilon"_a, "centered"_a, array("out"))
      .def("rotary", add_rotary, array("x"), array("angles"), "head_width"_a, array("out"))
      .def("attention", add_attention, array("queries"), array("keys"), array("values"), array("cache"), "window"_a,
           "has_window_pages"_a, "scale"_a, "level_bytes"_a, array("out"))
      .def("text_attention", add_text_attention, array("queries"), array("keys"), array("values"), array("bias").none(),
           "head_width"_a, "before"_a, "after"_a, "scale"_a, array("out"))
      .def("dense_attention", add_dense_attention, array("queries"), array("keys"), array("values"), array("visible"),
           "head_width"_a, array("out"))
      .def("activate", [](Program& program, Matrix x, Activation activation, Matrix out) { program.activate(rows_of(x), rows_of(out), activation); },
           array("x"), "activation"_a, array("out"))
      .def("add", add_elementwise<&Program::add>, array("a"), array("b"), array("out"))
      .def("multiply", add_elementwise<&Program::multiply>, array("a"), array("b"), array("out"))
      .def("run", [](Program& program, int rows) { program.run({nullptr, nullptr, nullptr, rows}, rows); },
           nb::call_guard<nb::gil_scoped_release>())
      .def("run_placed", [](Program& program, Dense<int32_t> positions, Dense<int32_t> tables, Dense<int32_t> pages,
                            Dense<int32_t> window_pages, Dense<int32_t> angle_rows, Dense<int32_t, 2> runs, int wanted_rows) {
        nb::gil_scoped_release unlocked;
        program.run({positions.data(), tables.data(), pages.data(), int(positions.size()), window_pages.data(), angle_rows.data(),
                     reinterpret_cast<const Run*>(runs.data()), int(runs.shape(0))}, wanted_rows);
      });
}
