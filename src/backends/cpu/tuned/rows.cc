// Operators along the last axes, and sums along any run of axes.
#include <cmath>

#include "backends/cpu/tuned/bfloat16.h"

namespace doppio::cpu::tuned {
namespace {

// `rows(frame, offset, count)` for runs of rows of `length` elements.
template <typename Rows>
Kernel for_rows(const Binding& binding, const char* name, int64_t length, Rows rows) {
  constexpr int64_t kPasses = 3;
  const auto run = [=, count = binding.input(0).size() / length](const Frame& frame) {
    frame.threads.for_ranges(count, kPasses * length,
                             [&](int64_t begin, int64_t end) { rows(frame, begin * length, end - begin); });
  };
  return {.name = name, .run = run, .overwritable = inputs_at(0)};
}

// The input as [outer,length,inner], summed along the middle. Rows of `inner` are added in blocks, and then
// the blocks' sums: that keeps the rounding small, and gives the threads tasks that do not depend on their
// number.
struct Sums {
  static constexpr int64_t kColumns = 1024;
  static constexpr int64_t kLeastBlockRows = 32;

  int64_t outer;
  int64_t length;
  int64_t inner;
  float divisor;
  bool takes_largest;  // In place of the sum.
  int64_t blocks =
      inner == 1 ? 1 : std::min<int64_t>(ceil_div(length, kLeastBlockRows), std::llround(std::sqrt(length)));

  size_t scratch_bytes() const { return blocks > 1 ? outer * blocks * inner * sizeof(float) : 0; }

  void operator()(const Frame& frame) const {
    const float* input = frame.input<float>(0);
    if (blocks == 1) return add_rows(frame.threads, input, length, 1, frame.output<float>());
    auto* partial = reinterpret_cast<float*>(frame.scratch);
    add_rows(frame.threads, input, length, blocks, partial);
    add_rows(frame.threads, partial, blocks, 1, frame.output<float>());
  }

  // [outer,rows,inner] to [outer,parts,inner]. One part is the result.
  void add_rows(const Threads& threads, const float* input, int64_t rows, int64_t parts,
                float* output) const {
    const int64_t strips = ceil_div(inner, kColumns);
    const int64_t cost = rows / parts * std::min(inner, kColumns);
    threads.for_ranges(outer * parts * strips, cost, [&](int64_t begin, int64_t end) {
      for (int64_t index = begin; index < end; ++index) {
        const int64_t part = index / strips;
        const int64_t row = part / parts * rows + part % parts * rows / parts;
        const int64_t count = (part % parts + 1) * rows / parts - part % parts * rows / parts;
        const int64_t column = index % strips * kColumns;
        const int64_t columns = std::min(kColumns, inner - column);
        float* sums = output + part * inner + column;
        if (inner == 1) {
          *sums = (takes_largest ? table().largest : table().sum)(input + row, count) / divisor;
          continue;
        }
        (takes_largest ? table().largest_of_rows : table().sum_rows)(input + row * inner + column, count,
                                                                     inner, sums, columns);
        if (parts == 1) table().binary(kernels::Binary::kDiv, {sums, false}, {&divisor, true}, sums, columns);
      }
    });
  }
};

}  // namespace

Kernel bind_softmax(const Binding& binding) {
  const Shape& shape = binding.input(0).shape;
  const int axis = normalize_axis(binding.attributes().integer("axis", -1), std::ssize(shape));
  const int64_t length = shape[axis];
  if (element_count(shape, axis, std::ssize(shape)) != length) return {};
  return for_rows(binding, "softmax", length, [length](const Frame& frame, int64_t offset, int64_t count) {
    for (; count > 0; --count, offset += length)
      table().softmax({length, frame.input<float>(0) + offset, frame.output<float>() + offset});
  });
}

Kernel bind_norm(const Binding& binding) {
  const Shape& shape = binding.input(0).shape;
  const int axis = normalize_axis(binding.attributes().integer("axis", -1), std::ssize(shape));
  const int64_t length = element_count(shape, axis, std::ssize(shape));
  const auto covers_a_row = [&](size_t index) {
    if (!binding.has(index)) return true;
    const Operand& weights = binding.input(index);
    const int64_t leading = std::max<int64_t>(weights.rank() - (std::ssize(shape) - axis), 0);
    return weights.size() == length && element_count(weights.shape, 0, leading) == 1;
  };
  if (binding.outputs().size() > 1 || !covers_a_row(1) || !covers_a_row(2)) return {};

  const float epsilon = binding.attributes().real("epsilon", 1e-5F);
  const bool is_centered = binding.node().is("LayerNormalization");
  constexpr int64_t kBufferFloats = 4096;
  const bool rounds = binding.output().dtype == DType::kBfloat16;
  const auto rows = [=](const Frame& frame, int64_t offset, int64_t count) {
    const auto normalize = [&](float* output, int64_t some) {
      table().normalize({length, frame.input<float>(0) + offset, output, frame.input<float>(1),
                         frame.input<float>(2), epsilon, is_centered, some});
    };
    if (!rounds) return normalize(frame.output<float>() + offset, count);
    alignas(64) float buffer[kBufferFloats];
    for (int64_t some = 0; count > 0; count -= some, offset += some * length) {
      some = std::min(count, kBufferFloats / length);
      normalize(buffer, some);
      bfloat16::table().round(
          {1, some * length, buffer, 0, frame.output<uint16_t>() + offset, 0, some * length});
    }
  };
  Kernel kernel = for_rows(binding, is_centered ? "layer_norm" : "rms_norm", length, rows);
  kernel.can_round_output = length <= kBufferFloats;
  return kernel;
}

Kernel bind_reduction(const Binding& binding) {
  const Shape& shape = binding.input(0).shape;
  if (!binding.has(1) || binding.input(1).size() == 0) return {};
  Integers axes = binding.input(1).constant.to_integers();
  for (int64_t& axis : axes) axis = normalize_axis(axis, std::ssize(shape));
  const auto [first, last] = std::minmax_element(axes.begin(), axes.end());

  const int64_t length = element_count(shape, *first, *last + 1);
  const Sums sums = {
      element_count(shape, 0, *first), length, element_count(shape, *last + 1, std::ssize(shape)),
      binding.node().is("ReduceMean") ? static_cast<float>(length) : 1, binding.node().is("ReduceMax")};
  if (sums.outer * sums.inner != binding.output().size()) return {};
  return {.name = sums.takes_largest ? "largest" : "sum",
          .run = sums,
          .scratch_bytes = sums.scratch_bytes(),
          .captured = inputs_at(1)};
}

}  // namespace doppio::cpu::tuned
