// doppio.MaxPool and doppio.AveragePool.
#include "backends/cuda/bindings.h"

namespace doppio::cuda {

Kernel bind_pool(const Target& target, const Binding& binding) {
  const Operand& input = binding.input(0);
  const Attributes& attributes = binding.attributes();
  const Integers& kernel = attributes.integers("kernel_shape");
  const auto axes =
      axes_of(resolve_window(attributes, std::span(input.shape).subspan(1, kernel.size()), kernel));
  if (!axes || !is_kernel_float(input.dtype)) return {};

  const int64_t count = binding.output().size();
  const int64_t channels = input.shape.back();
  const PoolArguments planned = {.input = nullptr,
                                 .output = nullptr,
                                 .count = static_cast<uint32_t>(count),
                                 .channels = divisor_of(channels),
                                 .height = (*axes)[0],
                                 .width = (*axes)[1],
                                 .is_max = binding.node().is("doppio.MaxPool"),
                                 .counts_padding = attributes.flag("count_include_pad")};
  const Launch launch = float_launch_for(target.gpu, "pool", input.dtype, channels, count);
  return {"pool", [launch, planned](const Frame& frame) {
            PoolArguments arguments = planned;
            arguments.input = frame.input(0);
            arguments.output = frame.output();
            CudaStream::of(frame).launch(launch, &arguments);
          }};
}

}  // namespace doppio::cuda
