// MatMul, doppio.Linear and doppio.Product.
#include <numeric>

#include "backends/cuda/dense_product.h"
#include "backends/cuda/gemm.h"
#include "backends/cuda/training.h"

namespace doppio::cuda {
namespace {

// A sum of no products.
Kernel bind_zeros(const Binding& binding) {
  return {"zeros", [bytes = binding.output().byte_count()](const Frame& frame) {
            CudaStream::of(frame).clear(frame.output(), bytes);
          }};
}

Kernel kernel_of(const Gemm& gemm, std::function<void(const Frame&)> run) {
  return {.name = "cublaslt",
          .run = std::move(run),
          .scratch_bytes = gemm.scratch_bytes(),
          .variants = Gemm::kSuggestions,
          .is_size_specific = true};
}

// The axes before a matrix's own two.
Shape batch_shape(const Shape& shape) {
  return {shape.begin(), shape.end() - std::min<ptrdiff_t>(2, std::ssize(shape))};
}

// The product's batch axes, with strides in elements for the left, the right and the result.
Axes batch_axes(const Binding& binding, const GemmShape& shape) {
  const Shape left = batch_shape(binding.input(0).shape);
  const Shape right = batch_shape(binding.input(1).shape);
  const Shape& output = binding.output().shape;
  const Shape both(output.begin(), output.begin() + std::max(std::ssize(left), std::ssize(right)));

  Axes axes =
      merge_axes(both, {broadcast_strides(left, both), broadcast_strides(right, both), strides_of(both)});
  for (Axis& axis : axes) {
    axis.strides[0] *= shape.rows * shape.depth;
    axis.strides[1] *= shape.depth * shape.columns;
    axis.strides[2] *= shape.rows * shape.columns;
  }
  return axes;
}

// Moves the innermost batch axes into `shape`, and leaves those that need a call for each position.
void absorb_batch_axes(Axes& axes, GemmShape& shape) {
  // Matrices that share their right operand are one taller matrix.
  if (!axes.empty() && axes[0].strides[1] == 0) {
    shape.rows *= axes[0].size;
    axes.erase(axes.begin());
  }
  if (axes.empty()) return;

  shape.batches = axes[0].size;
  shape.left.batch_stride = axes[0].strides[0];
  shape.right.batch_stride = axes[0].strides[1];
  shape.result.batch_stride = axes[0].strides[2];
  axes.erase(axes.begin());
  for (const Axis& axis : axes) {
    for (const int64_t stride : axis.strides) shape.offset_step = std::gcd(shape.offset_step, stride);
  }
}

Kernel multiply_by_library(const Target& target, const Binding& binding, const GemmShape& shape) {
  Epilogue epilogue = Epilogue::of(binding);
  Epilogue nothing;
  const auto gemm = Gemm::plan(target, shape, Epilogue::has_plain_residual(binding) ? epilogue : nothing,
                               binding.variant());
  if (!gemm) return {};

  const auto run = [gemm](const Frame& frame) {
    gemm->run(CudaStream::of(frame), {frame.input(0), frame.input(1), frame.output(), frame.scratch,
                                      frame.input(Epilogue::kBias), frame.input(Epilogue::kResidual)});
  };
  return append_epilogue(target, binding, epilogue, kernel_of(*gemm, run), gemm->has_float_result());
}

}  // namespace

Kernel bind_linear(const Target& target, const Binding& binding) {
  const Operand& input = binding.input(0);
  if (!is_kernel_float(input.dtype) || !binding.is_all(input.dtype)) return {};

  const bool is_transposed = binding.attributes().flag("transposed");
  const int64_t depth = input.shape.back();
  const int64_t columns = binding.input(1).shape[is_transposed ? 0 : 1];
  const int64_t rows = element_count(input.shape, 0, input.rank() - 1);
  if (rows * columns != binding.output().size()) return {};
  if (depth == 0) return append_epilogue(target, binding, Epilogue::of(binding), bind_zeros(binding));

  const GemmShape shape = {.dtype = input.dtype,
                           .rows = rows,
                           .columns = columns,
                           .depth = depth,
                           .left = {depth},
                           .right = {is_transposed ? depth : columns},
                           .result = {columns},
                           .is_right_transposed = is_transposed};
  // Each row is an image of one pixel.
  const WindowAxis pixel = {1, divisor_of(1), 1, 1, 1, 0, 0};
  return bind_dense_or(target, binding, {input.dtype, rows, 1, depth, columns, pixel, pixel},
                       {depth * columns, is_transposed ? depth : 1, is_transposed ? 1 : columns, 0},
                       Gemm::kSuggestions,
                       [&](const Binding& library) { return multiply_by_library(target, library, shape); });
}

Kernel bind_product(const Target& target, const Binding& binding) {
  const Operand& left = binding.input(0);
  if (!is_kernel_float(left.dtype) || !binding.is_all(left.dtype) || left.size() == 0) return {};
  const auto matrix = [](const Operand& operand) {
    return Matrix{operand.shape.back(), element_count(operand.shape, operand.rank() - 2, operand.rank())};
  };
  const Matrix result = matrix(binding.output());
  const int64_t rows = result.batch_stride / result.row_stride;
  Epilogue nothing;
  const auto gemm = Gemm::plan(target,
                               {.dtype = left.dtype,
                                .rows = rows,
                                .columns = result.row_stride,
                                .depth = matrix(left).batch_stride / rows,
                                .batches = binding.output().size() / result.batch_stride,
                                .left = matrix(left),
                                .right = matrix(binding.input(1)),
                                .result = result,
                                .is_right_transposed = binding.attributes().flag("right_transposed"),
                                .is_left_transposed = binding.attributes().flag("left_transposed")},
                               nothing, binding.variant());
  if (!gemm) return {};
  return kernel_of(*gemm, [gemm](const Frame& frame) {
    gemm->run(CudaStream::of(frame), {frame.input(0), frame.input(1), frame.output(), frame.scratch});
  });
}

Kernel bind_matmul(const Target& target, const Binding& binding) {
  const Operand& left = binding.input(0);
  const Operand& right = binding.input(1);
  if (!is_kernel_float(left.dtype) || !binding.is_all(left.dtype)) return {};

  GemmShape shape = {.dtype = left.dtype,
                     .rows = left.rank() > 1 ? left.shape[left.rank() - 2] : 1,
                     .columns = right.rank() > 1 ? right.shape.back() : 1,
                     .depth = left.shape.back()};
  if (shape.depth == 0) return bind_zeros(binding);
  shape.left.row_stride = shape.depth;
  shape.right.row_stride = shape.columns;
  shape.result.row_stride = shape.columns;
  Axes outer = batch_axes(binding, shape);
  absorb_batch_axes(outer, shape);

  Epilogue nothing;
  const auto gemm = Gemm::plan(target, shape, nothing, binding.variant());
  if (!gemm) return {};

  const auto run = [gemm, outer, bytes = static_cast<int64_t>(element_size(left.dtype))](const Frame& frame) {
    for (int64_t call = 0; call < count_of(outer); ++call) {
      std::array<int64_t, 3> offsets = {};
      int64_t rest = call;
      for (const Axis& axis : outer) {
        for (size_t tensor = 0; tensor < offsets.size(); ++tensor) {
          offsets[tensor] += rest % axis.size * axis.strides[tensor] * bytes;
        }
        rest /= axis.size;
      }
      gemm->run(CudaStream::of(frame), {frame.input(0) + offsets[0], frame.input(1) + offsets[1],
                                        frame.output() + offsets[2], frame.scratch});
    }
  };
  return kernel_of(*gemm, run);
}

}  // namespace doppio::cuda
