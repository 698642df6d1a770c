// The movement that the generator cannot do: ScatterND, TopK, and a Concat of many tensors.
#include "backends/vulkan/bindings.h"

namespace doppio::vulkan {
namespace {

constexpr int64_t kLongestTuple = 4;

// Copies input `source`, as rows of `row_bytes`. The unit must divide those and the places where they go.
struct RowCopy {
  RowCopy(const Binding& binding, size_t source, int64_t row_bytes, int64_t offset = 0, int64_t pitch = 0) {
    const int64_t sizes = row_bytes | offset | pitch;
    const int64_t unit = sizes % 16 == 0 ? 16 : sizes % 4 == 0 ? 4 : 1;
    count = static_cast<int64_t>(binding.input(source).byte_count()) / unit;
    shader.define("UNIT_BYTES", unit)
        .pointer("source", Pointer::input(binding, source))
        .pointer("result", Pointer::output())
        .number("count", count)
        .number("offset", offset / unit)
        .number("pitch", pitch / unit)
        .divisor("row_length", row_bytes / unit);
  }

  Shader shader = {"scatter", kUsualThreads};
  int64_t count;
};

bool has_plain_bytes(const Operand& operand) {
  return operand.dtype != DType::kString && bit_count(operand.dtype) >= 8 &&
         operand.byte_count() <= INT32_MAX;
}

void add_copy(Launches& launches, RowCopy copy) {
  launches.add_for_each(copy.shader.pointer("indices", {}), copy.count);
}

}  // namespace

Kernel bind_long_concat(const Target& target, const Binding& binding) {
  const Operand& output = binding.output();
  if (unsigned captured = 0;
      generator::can_generate(binding, captured) || !has_plain_bytes(output) || !binding.is_all(output.dtype))
    return {};
  const int64_t rows =
      element_count(output.shape, 0, normalize_axis(binding.attributes().integer("axis"), output.rank()));
  Launches launches(target);
  int64_t offset = 0;
  for (size_t input = 0; input < binding.inputs().size(); ++input) {
    const int64_t bytes = static_cast<int64_t>(binding.input(input).byte_count()) / rows;
    if (bytes == 0) continue;
    if (offset > 0) launches.overlap_next();
    add_copy(launches, {binding, input, bytes, offset, static_cast<int64_t>(output.byte_count()) / rows});
    offset += bytes;
  }
  return std::move(launches).finish("concat");
}

Kernel bind_scatter_nd(const Target& target, const Binding& binding) {
  const Operand& data = binding.input(0);
  const Operand& indices = binding.input(1);
  const int64_t tuple = indices.shape.back();
  if (binding.attributes().string("reduction", "none") != "none" || binding.input(2).dtype != data.dtype ||
      !has_plain_bytes(data) || !has_plain_bytes(binding.input(2)) || indices.dtype != DType::kInt64 ||
      tuple == 0 || tuple > kLongestTuple)
    return {};

  Launches launches(target);
  add_copy(launches, {binding, 0, static_cast<int64_t>(data.byte_count())});
  RowCopy rows(
      binding, 2,
      static_cast<int64_t>(data.byte_count()) / element_count(data.shape, 0, static_cast<int>(tuple)));
  rows.shader.define("TUPLE", tuple)
      .pointer("indices", Pointer::input(binding, 1))
      .reports(describe(binding.node()) + '\0');
  for (int64_t axis = 0; axis < kLongestTuple; ++axis)
    rows.shader.number(text("size{}", axis), axis < tuple ? data.shape[axis] : 1);
  launches.add_for_each(rows.shader, rows.count);
  return std::move(launches).finish("scatter");
}

// Its time grows with the square of the axis.
Kernel bind_top_k(const Target& target, const Binding& binding) {
  constexpr int64_t kLongestAxis = 1 << 15;
  const Operand& x = binding.input(0);
  const int axis = normalize_axis(binding.attributes().integer("axis", -1), x.rank());
  if (!is_shader_float(x.dtype) || x.shape[axis] > kLongestAxis) return {};
  Launches launches(target);
  Shader shader("top_k", kUsualThreads);
  shader.define("TYPE", x.dtype)
      .define("IS_LARGEST", binding.attributes().flag("largest", true))
      .pointer("x", Pointer::input(binding, 0))
      .pointer("values", Pointer::output())
      .pointer("indices", binding.outputs().size() > 1
                              ? Pointer::output(1)
                              : launches.scratch(binding.output().size(), sizeof(int64_t)))
      .number("count", x.size())
      .number("kept", binding.output().shape[axis])
      .divisor("row_length", x.shape[axis])
      .divisor("stride", strides_of(x.shape)[axis]);
  launches.add_for_each(shader, x.size(), 8 * static_cast<double>(x.shape[axis]));
  return std::move(launches).finish("top_k", inputs_at(1));
}

}  // namespace doppio::vulkan
