// RandomNormal, RandomUniform and their Like forms.
#include <random>

#include "backends/cuda/bindings.h"

namespace doppio::cuda {

Kernel bind_random(const Target& target, const Binding& binding) {
  // A seed asks for one sequence, which is the CPU's.
  const Attributes& attributes = binding.attributes();
  const Operand& output = binding.output();
  if (attributes.has("seed") || !is_kernel_float(output.dtype)) return {};

  RandomArguments planned = {};
  planned.type = *type_of(output.dtype);
  planned.count = static_cast<uint32_t>(output.size());
  planned.is_normal = binding.node().op().starts_with("RandomNormal");
  planned.offset = attributes.real(planned.is_normal ? "mean" : "low", 0);
  planned.scale =
      planned.is_normal ? attributes.real("scale", 1) : attributes.real("high", 1) - planned.offset;

  std::random_device entropy;
  const auto next_key = target.gpu.upload(Tensor::from(std::vector<uint32_t>{entropy(), entropy()}));
  const Launch first = {launch_for(target.gpu, "random_key", 1).function, 1, 1};
  const auto run = [=, second = launch_for(target.gpu, "random_numbers", output.size())](const Frame& frame) {
    RandomArguments arguments = planned;
    arguments.next_key = reinterpret_cast<unsigned long long*>(next_key.get());
    arguments.key = reinterpret_cast<unsigned long long*>(frame.scratch);
    arguments.output = frame.output();
    CudaStream::of(frame).launch(first, &arguments);
    CudaStream::of(frame).launch(second, &arguments);
  };
  return {"random", run, sizeof(uint64_t)};
}

}  // namespace doppio::cuda
