// LayerNormalization, RMSNormalization, Softmax and LogSoftmax.
#include "backends/cuda/bindings.h"

namespace doppio::cuda {
namespace {

constexpr float kDefaultEpsilon = 1e-5F;

// A block for each row, with no more warps than have work.
Launch launch_for_rows(const Gpu& gpu, const char* family, const Operand& input, int64_t length,
                       int64_t stride) {
  const bool is_wide = stride == 1 && length % kVectorWidth == 0;
  Launch launch = float_launch_for(gpu, family, input.dtype, is_wide ? length : 1, input.size());
  const int64_t busy_threads = is_wide ? length / kVectorWidth : length;
  launch.blocks = static_cast<unsigned>(input.size() / length);
  launch.threads = static_cast<unsigned>(std::min<int64_t>(kBlockSize, round_up(busy_threads, kWarpSize)));
  return launch;
}

}  // namespace

Kernel bind_norm(const Target& target, const Binding& binding) {
  const Operand& input = binding.input(0);
  if (binding.outputs().size() != 1 || !is_kernel_float(input.dtype) || !binding.is_all(input.dtype))
    return {};

  const int axis = normalize_axis(binding.attributes().integer("axis", -1), input.rank());
  const int64_t length = element_count(input.shape, axis, input.rank());
  for (size_t index = 1; binding.has(index); ++index) {
    const Operand& factor = binding.input(index);
    const int outer_axes = std::max(0, factor.rank() - (input.rank() - axis));
    if (factor.size() != length || element_count(factor.shape, 0, outer_axes) != 1) return {};
  }

  const Launch launch = launch_for_rows(target.gpu, "norm", input, length, 1);
  const float epsilon = binding.attributes().real("epsilon", kDefaultEpsilon);
  const bool centers = binding.node().is("LayerNormalization");
  const auto run = [=](const Frame& frame) {
    const NormArguments arguments = {frame.input(0),           frame.input(1), frame.input(2), frame.output(),
                                     static_cast<int>(length), epsilon,        centers};
    CudaStream::of(frame).launch(launch, &arguments);
  };
  return {.name = "norm", .run = run, .overwritable = inputs_at(0)};
}

Kernel bind_softmax(const Target& target, const Binding& binding) {
  const Operand& input = binding.input(0);
  if (!is_kernel_float(input.dtype)) return {};

  const int axis = normalize_axis(binding.attributes().integer("axis", -1), input.rank());
  const auto length = static_cast<int>(input.shape[axis]);
  const auto stride = static_cast<int>(element_count(input.shape, axis + 1, input.rank()));
  const Launch launch = launch_for_rows(target.gpu, "softmax", input, length, stride);
  const bool is_log = binding.node().is("LogSoftmax");
  const auto run = [=](const Frame& frame) {
    const SoftmaxArguments arguments = {frame.input(0), frame.output(), length, stride, is_log};
    CudaStream::of(frame).launch(launch, &arguments);
  };
  return {.name = "softmax", .run = run, .overwritable = inputs_at(0)};
}

}  // namespace doppio::cuda
