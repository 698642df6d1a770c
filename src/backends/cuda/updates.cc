// The operators that change state tensors in a training step.
#include "backends/cuda/training.h"
#include "graph/operators/backward.h"
#include "kernels/cuda/update_arguments.h"

namespace doppio::cuda {

Kernel bind_accumulate(const Target& target, const Binding& binding) {
  const Operand& values = binding.input(1);
  if (!is_kernel_float(values.dtype)) return {};
  const bool has_rows = binding.has(2);
  const int width = !has_rows && values.size() % 4 == 0 ? 4 : 1;

  AccumulateArguments planned = {};
  planned.type = *type_of(values.dtype);
  planned.count = static_cast<uint32_t>(values.size() / width);
  if (has_rows) {
    planned.extent = static_cast<uint32_t>(binding.input(0).shape[0]);
    planned.length = static_cast<uint32_t>(binding.input(0).shape[1]);
  }
  const Launch launch =
      launch_for(target.gpu, has_rows ? "accumulate_rows" : text("accumulate_{}", width), planned.count);
  return {has_rows ? "accumulate_rows" : "accumulate", [=](const Frame& frame) {
            AccumulateArguments arguments = planned;
            arguments.sums = reinterpret_cast<float*>(frame.state(0));
            arguments.values = frame.input(1);
            arguments.indices = frame.input<long long>(2);
            CudaStream::of(frame).launch(launch, &arguments);
          }};
}

Kernel bind_optimizer(const Target& target, const Binding& binding) {
  const int64_t count = binding.input(update::kWeights).size();
  if (count % kOptimizerWidth != 0) return {};
  const Attributes& attributes = binding.attributes();
  OptimizerArguments planned = {};
  planned.count = static_cast<uint32_t>(count / kOptimizerWidth);
  planned.momentum = attributes.real("momentum", 0);
  planned.beta2 = attributes.real("beta2", 0);
  planned.epsilon = attributes.real("epsilon", 0);
  planned.decay = attributes.real("decay", 0);
  return {"optimizer", [=, launch = launch_for(target.gpu, "optimize", planned.count)](const Frame& frame) {
            const auto at = [&](size_t state) {
              return state < frame.inputs.size() ? reinterpret_cast<float*>(frame.state(state)) : nullptr;
            };
            OptimizerArguments arguments = planned;
            arguments.factors = frame.input<float>(update::kFactors);
            arguments.weights = at(update::kWeights);
            arguments.gradients = at(update::kGradients);
            arguments.first_moments = at(update::kFirstMoments);
            arguments.second_moments = at(update::kSecondMoments);
            CudaStream::of(frame).launch(launch, &arguments);
          }};
}

}  // namespace doppio::cuda
