// doppio.Recurrence, with a launch for each step.
#include "backends/cuda/bindings.h"
#include "backends/gpu/recurrent_cell.h"

namespace doppio::cuda {

Kernel bind_recurrence(const Target& target, const Binding& binding) {
  using enum gpu::RecurrenceInput;
  const int64_t gates = binding.attributes().integer("gates");
  const Shape& shape = binding.output().shape;
  const int64_t states = element_count(shape, 1, binding.output().rank());
  if (!gpu::has_usual_cell(binding) || shape[0] == 0 || states > kMaxElements / kWarpSize) return {};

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
