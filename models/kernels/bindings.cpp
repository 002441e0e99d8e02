// The Python module. models/_kernels.pyi describes it, and only models/ops/ calls it.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <stdexcept>

#include "dispatch.h"
#include "program.h"
#include "sampler.h"

namespace nb = nanobind;
using namespace nb::literals;
using namespace promptmill;

namespace {

// Outputs are declared read-only too: recorded buffers are read-only to Python, and only kernels write them.
using Matrix = nb::ndarray<const float, nb::ndim<2>, nb::device::cpu>;
template <class Item, int Dimensions = 1>
using Dense = nb::ndarray<const Item, nb::ndim<Dimensions>, nb::c_contig, nb::device::cpu>;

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

void sample_rows(Cpu& cpu, Matrix logits, nb::ndarray<uint8_t, nb::ndim<1>, nb::c_contig> records, Dense<uint32_t, 2> masks) {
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

void add_linear(Program& program, Matrix x, Dense<uint8_t, 3> panels, bool int8, Dense<float> bias, Activation activation,
                bool gated, Matrix residual, Matrix out) {
  require(int(panels.shape(1)) == ceil_div(int(x.shape(1)), kGroupInputs), "the input does not fit the weights");
  require(!residual.is_valid() || residual.shape(1) == out.shape(1), "the residual does not fit the output");
  program.linear({rows_of(x), rows_of(out), rows_of(residual), reinterpret_cast<const char*>(panels.data()),
                  panels.shape(1) * panels.shape(2), int(panels.shape(0)), bias.data(), activation, gated}, int8);
}

void add_norm(Program& program, Matrix x, Dense<float> gain, Dense<float> bias, float epsilon, bool centered, Matrix out) {
  require(x.shape(1) % gain.size() == 0 && (!bias.is_valid() || bias.size() == gain.size()), "the gain does not fit the input");
  program.norm({rows_of(x), rows_of(out), gain.data(), bias.data(), int(gain.size()), epsilon, centered});
}

void add_rotary(Program& program, Matrix x, Matrix angles, Matrix out) {
  require(x.shape(1) % angles.shape(1) == 0, "the angles do not fit the heads");
  program.rotary({rows_of(x), rows_of(out), rows_of(angles)});
}

// `cache` is one layer of every page: [page][kv head][keys and values].
void add_attention(Program& program, Matrix queries, Matrix keys, Matrix values, nb::ndarray<Half, nb::ndim<3>> cache,
                   int window, float scale, Matrix out) {
  int kv_heads = int(cache.shape(1)), head_width = int(keys.shape(1)) / kv_heads;
  require(int(cache.shape(2)) == 2 * round_up(head_width, kPageTokens) * kPageTokens, "the keys do not fit the cache");
  require(values.shape(1) == keys.shape(1) && queries.shape(1) % keys.shape(1) == 0, "the heads do not match");
  program.attention({rows_of(queries), rows_of(keys), rows_of(values), rows_of(out), cache.data(), cache.stride(0), head_width,
                     kv_heads, int(queries.shape(1) / keys.shape(1)), window, scale});
}

void add_dense_attention(Program& program, Matrix queries, Matrix keys, Matrix values, Dense<int32_t> visible, int head_width,
                         Matrix out) {
  program.dense_attention({rows_of(queries), rows_of(keys), rows_of(values), rows_of(out), visible.data(), head_width});
}

template <void (Program::*Combine)(Rows, Rows, Rows)>
void add_elementwise(Program& program, Matrix a, Matrix b, Matrix out) {
  require(b.shape(1) == a.shape(1) || b.shape(1) == 1, "the operands do not match");
  (program.*Combine)(rows_of(a), rows_of(b), rows_of(out));
}

}  // namespace

NB_MODULE(_kernels, module) {
  nb::set_leak_warnings(false);  // an engine may still be alive when the interpreter exits
  module.def("supported", supported_names);

  nb::enum_<Activation>(module, "Activation")
      .value("identity", Activation::identity)
      .value("silu", Activation::silu)
      .value("gelu", Activation::gelu)
      .value("gelu_tanh", Activation::gelu_tanh)
      .value("relu", Activation::relu)
      .value("sigmoid", Activation::sigmoid);

  nb::class_<Cpu>(module, "Cpu")
      .def("__init__", construct_cpu)
      .def("sample", sample_rows)
      .def("log_normalizer", [](Cpu& cpu, Dense<float> logits) { return log_normalizer(cpu.kernels, logits.data(), int(logits.size())); });

  // A converted array would be a temporary copy, gone by the time the program runs.
  auto array = [](const char* name) { return nb::arg(name).noconvert(); };
  nb::class_<Program>(module, "Program")
      .def(nb::init<Cpu&>(), nb::keep_alive<1, 2>())
      .def("linear", add_linear, array("x"), array("panels"), "int8"_a, array("bias").none(), "activation"_a, "gated"_a,
           array("residual").none(), array("out"))
      .def("norm", add_norm, array("x"), array("gain"), array("bias").none(), "epsilon"_a, "centered"_a, array("out"))
      .def("rotary", add_rotary, array("x"), array("angles"), array("out"))
      .def("attention", add_attention, array("queries"), array("keys"), array("values"), array("cache"), "window"_a, "scale"_a,
           array("out"))
      .def("dense_attention", add_dense_attention, array("queries"), array("keys"), array("values"), array("visible"),
           "head_width"_a, array("out"))
      .def("activate", [](Program& program, Matrix x, Activation activation, Matrix out) { program.activate(rows_of(x), rows_of(out), activation); },
           array("x"), "activation"_a, array("out"))
      .def("add", add_elementwise<&Program::add>, array("a"), array("b"), array("out"))
      .def("multiply", add_elementwise<&Program::multiply>, array("a"), array("b"), array("out"))
      .def("run", [](Program& program, int rows) { program.run({nullptr, nullptr, nullptr, rows}); },
           nb::call_guard<nb::gil_scoped_release>())
      .def("run_placed", [](Program& program, Dense<int32_t> positions, Dense<int32_t> tables, Dense<int32_t> pages) {
        nb::gil_scoped_release unlocked;
        program.run({positions.data(), tables.data(), pages.data(), int(positions.size())});
      });
}
