// MatMul and doppio.Linear.
#include "backends/vulkan/bindings.h"
#include "backends/vulkan/product.h"
#include "graph/operators/fused.h"

namespace doppio::vulkan {
namespace {

// The batch axes, from the innermost. Those that continue each other are one.
std::vector<Batch> batches_of(const Binding& binding, const Product& product) {
  const auto outer_axes = [](const Shape& shape) {
    return Shape(shape.begin(), shape.end() - std::min<ptrdiff_t>(2, std::ssize(shape)));
  };
  const Shape left = outer_axes(binding.input(0).shape);
  const Shape right = outer_axes(binding.input(1).shape);
  const Shape& output = binding.output().shape;
  const Shape both(output.begin(), output.begin() + std::max(std::ssize(left), std::ssize(right)));
  const Integers strides[] = {broadcast_strides(left, both), broadcast_strides(right, both),
                              strides_of(both)};

  std::vector<Batch> batches;
  for (size_t axis = both.size(); axis-- > 0;) {
    const Batch own = {both[axis], strides[0][axis] * product.rows * product.depth,
                       strides[1][axis] * product.depth * product.columns,
                       strides[2][axis] * product.rows * product.columns};
    if (own.count == 1) continue;
    Batch* last = batches.empty() ? nullptr : &batches.back();
    if (last != nullptr && own.left == last->left * last->count && own.right == last->right * last->count) {
      last->count *= own.count;
    } else {
      batches.push_back(own);
    }
  }
  return batches;
}

}  // namespace

Kernel bind_linear(const Target& target, const Binding& binding) {
  const Operand& input = binding.input(0);
  const Operand& weight = binding.input(fused::kWeight);
  const bool is_transposed = binding.attributes().flag("transposed");
  const int64_t rows = element_count(input.shape, 0, input.rank() - 1);
  const int64_t columns = weight.shape[is_transposed ? 0 : 1];
  const std::optional<Epilogue> epilogue = Epilogue::of(binding, rows * columns);
  if (!epilogue) return {};

  Product product = {rows,
                     columns,
                     input.shape.back(),
                     input.dtype,
                     *epilogue,
                     Pointer::input(binding, 0),
                     input.shape.back()};
  if (weight.constant && product.depth > 0) {
    pack_right(target, binding, fused::kWeight, is_transposed, 1, product);
    return bind_product(target, binding, product, inputs_at(fused::kWeight));
  }
  product.right = Pointer::input(binding, fused::kWeight);
  product.right_pitch = weight.shape[1];
  product.is_transposed = is_transposed;
  return bind_product(target, binding, product);
}

Kernel bind_matmul(const Target& target, const Binding& binding) {
  const Operand& left = binding.input(0);
  const Operand& right = binding.input(1);
  if (!is_shader_float(left.dtype) || !binding.is_all(left.dtype)) return {};
  const int64_t columns = right.rank() > 1 ? right.shape.back() : 1;
  Product product = {.rows = left.rank() > 1 ? left.shape[left.rank() - 2] : 1,
                     .columns = columns,
                     .depth = left.shape.back(),
                     .dtype = left.dtype,
                     .epilogue = {Pointer::output(), columns, left.dtype},
                     .left = Pointer::input(binding, 0),
                     .left_pitch = left.shape.back(),
                     .right = Pointer::input(binding, 1),
                     .right_pitch = columns,
                     .is_transposed = false};

  std::vector<Batch> batches = batches_of(binding, product);
  // Matrices that share their right operand are one taller matrix.
  if (!batches.empty() && batches[0].right == 0) {
    product.rows *= batches[0].count;
    batches.erase(batches.begin());
  }
  if (batches.size() > 2) return {};
  batches.resize(2);
  product.batch = batches[0];
  product.outer_batch = batches[1];
  return bind_product(target, binding, product);
}

}  // namespace doppio::vulkan
