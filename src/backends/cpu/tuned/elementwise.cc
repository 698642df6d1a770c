// Operators on each element.
#include "backends/cpu/plain/walk.h"
#include "backends/cpu/tuned/tuned.h"

namespace doppio::cpu::tuned {
namespace {

// `row(input, output, count)`, over ranges that start on a cache line.
template <typename Row>
Kernel map_rows(const Binding& binding, const char* name, int64_t cost, Row row) {
  constexpr int64_t kGroup = 16;
  const auto run = [=, size = binding.output().size()](const Frame& frame) {
    frame.threads.for_ranges(ceil_div(size, kGroup), kGroup * cost, [&](int64_t begin, int64_t end) {
      const int64_t first = begin * kGroup;
      row(frame.input<float>(0) + first, frame.output<float>() + first, std::min(end * kGroup, size) - first);
    });
  };
  return {.name = name, .run = run, .overwritable = inputs_at(0)};
}

// The position of a node's operator in `names`, which are in the order of the kernel's enumeration.
template <typename Function>
Function function_of(const Binding& binding, std::initializer_list<std::string_view> names) {
  return static_cast<Function>(std::find(names.begin(), names.end(), binding.node().op()) - names.begin());
}

}  // namespace

Kernel bind_activation(const Binding& binding) {
  const std::optional<Activation> activation = Activation::of(binding.node());
  if (!activation) return {};
  return map_rows(binding, "activation", 2,
                  [function = to_kernel(*activation)](const float* input, float* output, int64_t count) {
                    table().activate(function, input, output, count);
                  });
}

Kernel bind_gated_halves(const Binding& binding) {
  const int64_t width = binding.output().shape.back();
  const int64_t gate_offset = binding.attributes().flag("gate_first") ? 0 : width;
  const auto run = [=, size = binding.output().size(),
                    function = to_kernel(Activation::read(binding.attributes()))](const Frame& frame) {
    frame.threads.for_ranges(size / width, 3 * width, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const float* halves = frame.input<float>(0) + 2 * row * width;
        float* output = frame.output<float>() + row * width;
        table().activate(function, halves + gate_offset, output, width);
        table().binary(kernels::Binary::kMul, {output, false}, {halves + width - gate_offset, false}, output,
                       width);
      }
    });
  };
  return {"gated_halves", run};
}

Kernel bind_unary(const Binding& binding) {
  const auto function = function_of<kernels::Unary>(binding, {"Sqrt", "Exp", "Log", "Sin", "Cos", "Erf"});
  return map_rows(binding, "unary", 4, [function](const float* input, float* output, int64_t count) {
    table().unary(function, input, output, count);
  });
}

Kernel bind_power(const Binding& binding) {
  const Tensor& exponent = binding.input(1).constant;
  if (!exponent || exponent.size() != 1 || exponent.to_floats()[0] != 2) return {};
  return map_rows(binding, "square", 1, [](const float* input, float* output, int64_t count) {
    table().binary(kernels::Binary::kMul, {input, false}, {input, false}, output, count);
  });
}

Kernel bind_binary(const Binding& binding) {
  const auto function = function_of<kernels::Binary>(binding, {"Add", "Sub", "Mul", "Div"});
  const Shape& shape = binding.output().shape;
  const plain::Walk walk(shape, {broadcast_strides(binding.input(0).shape, shape),
                                 broadcast_strides(binding.input(1).shape, shape)});
  const auto run = [=](const Frame& frame) {
    const auto row = [&](int64_t element, const plain::Walk::Offsets& offsets, int64_t count) {
      table().binary(function, {frame.input<float>(0) + offsets[0], walk.steps()[0] == 0},
                     {frame.input<float>(1) + offsets[1], walk.steps()[1] == 0},
                     frame.output<float>() + element, count);
    };
    frame.threads.for_ranges(walk.size(), 1,
                             [&](int64_t begin, int64_t end) { walk.visit(begin, end, row); });
  };
  return {.name = "binary", .run = run, .overwritable = inputs_at(0, 1)};
}

}  // namespace doppio::cpu::tuned
