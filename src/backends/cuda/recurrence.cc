// doppio.Recurrence, with a launch for each step.
#include "backends/cuda/bindings.h"

namespace doppio::cuda {
namespace {

enum Input { kProjected, kWeights, kBiases, kLengths, kHidden, kCell, kPeepholes };

bool has_usual_cell(const Binding& binding, int64_t gates) {
  const Attributes& attributes = binding.attributes();
  const Attribute::Strings activations = attributes.strings("activations");
  const auto each = static_cast<size_t>(std::max<int64_t>(gates - 1, 1));
  for (size_t index = 0; index < activations.size(); ++index) {
    if (activations[index] != (gates > 1 && index % each == 0 ? "Sigmoid" : "Tanh")) return false;
  }
  return (activations.empty() || activations.size() >= each * binding.output().shape[1]) &&
         !binding.has(kPeepholes) && !attributes.has("clip") && !attributes.flag("input_forget") &&
         (gates != 3 || attributes.flag("linear_before_reset"));
}

}  // namespace

Kernel bind_recurrence(const Target& target, const Binding& binding) {
  const int64_t gates = binding.attributes().integer("gates");
  for (size_t index = 0; index < binding.inputs().size(); ++index) {
    if (binding.has(index) &&
        binding.input(index).dtype != (index == kLengths ? DType::kInt32 : DType::kFloat32))
      return {};
  }
  const Shape& shape = binding.output().shape;
  const int64_t states = element_count(shape, 1, binding.output().rank());
  if (!has_usual_cell(binding, gates) || shape[0] == 0 || states > kMaxElements / kWarpSize) return {};

  RecurrenceArguments planned = {};
  planned.steps = static_cast<int>(shape[0]);
  planned.directions = static_cast<int>(shape[1]);
  planned.batch = static_cast<int>(shape[2]);
  planned.hidden = static_cast<int>(shape[3]);
  planned.gates = static_cast<int>(gates);
  planned.is_reversed = binding.attributes().string("direction", "") == "reverse";
  const Launch launch = overlapping(launch_for(target.gpu, "recurrence", states * kWarpSize));
  const auto run = [launch, planned, node = describe(binding.node())](const Frame& frame) {
    CudaStream& stream = CudaStream::of(frame);
    RecurrenceArguments arguments = planned;
    arguments.projected = frame.input<float>(kProjected);
    arguments.weights = frame.input<float>(kWeights);
    arguments.biases = frame.input<float>(kBiases);
    arguments.lengths = frame.input<int>(kLengths);
    arguments.first_hidden = frame.input<float>(kHidden);
    arguments.first_cell = frame.input<float>(kCell);
    arguments.output = frame.output<float>(0);
    arguments.last_hidden = frame.output<float>(1);
    arguments.last_cell = frame.output<float>(2);
    arguments.cells = reinterpret_cast<float*>(frame.scratch);
    arguments.reporter = stream.reporter(node);
    for (; arguments.done < arguments.steps; ++arguments.done) stream.launch(launch, &arguments);
  };
  return {"recurrence", run, states * sizeof(float)};
}

}  // namespace doppio::cuda
