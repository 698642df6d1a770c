#include "backends/gpu/recurrent_cell.h"

namespace doppio::gpu {

bool has_usual_cell(const Binding& binding) {
  for (size_t index = 0; index < binding.inputs().size(); ++index) {
    if (binding.has(index) &&
        binding.input(index).dtype != (index == kLengths ? DType::kInt32 : DType::kFloat32))
      return false;
  }
  const int64_t gates = binding.attributes().integer("gates");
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

}  // namespace doppio::gpu
