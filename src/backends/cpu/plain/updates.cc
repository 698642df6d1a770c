// The operators that change state tensors in a training step.
#include <cmath>
#include <utility>

#include "backends/cpu/plain/families.h"
#include "graph/operators/backward.h"

namespace doppio::cpu::plain {
namespace {

float* floats_of(const Frame& frame, size_t state) {
  return state < frame.inputs.size() ? reinterpret_cast<float*>(frame.state(state)) : nullptr;
}

Kernel bind_accumulate(const Binding& binding) {
  if (!binding.is_all(DType::kFloat32)) return {};
  return {"accumulate", [count = binding.input(0).size()](const Frame& frame) {
            std::transform(floats_of(frame, 0), floats_of(frame, 0) + count, frame.input<float>(1),
                           floats_of(frame, 0), std::plus());
          }};
}

Kernel bind_accumulate_rows(const Binding& binding) {
  if (binding.input(1).dtype != DType::kFloat32) return {};
  const int64_t extent = binding.input(0).shape[0];
  const int64_t length = binding.input(0).shape[1];
  return {"accumulate_rows", [=, count = binding.input(2).size()](const Frame& frame) {
            for (int64_t row = 0; row < count; ++row) {
              const int64_t index = frame.input<int64_t>(2)[row];
              if (index < -extent || index >= extent)
                reject("index {} is out of range for an axis of {}", index, extent);
              float* sums = floats_of(frame, 0) + (index < 0 ? index + extent : index) * length;
              std::transform(sums, sums + length, frame.input<float>(1) + row * length, sums, std::plus());
            }
          }};
}

Kernel bind_optimizer(const Binding& binding) {
  const Attributes& attributes = binding.attributes();
  const auto run = [count = binding.input(update::kWeights).size(), momentum = attributes.real("momentum", 0),
                    beta2 = attributes.real("beta2", 0), epsilon = attributes.real("epsilon", 0),
                    decay = attributes.real("decay", 0)](const Frame& frame) {
    const float* factors = frame.input<float>(update::kFactors);
    float* weights = floats_of(frame, update::kWeights);
    float* gradients = floats_of(frame, update::kGradients);
    float* first = floats_of(frame, update::kFirstMoments);
    float* second = floats_of(frame, update::kSecondMoments);
    for (int64_t index = 0; index < count; ++index) {
      const float gradient = std::exchange(gradients[index], 0) * factors[3];
      float change = decay * weights[index];
      if (second != nullptr) {
        first[index] = momentum * first[index] + (1 - momentum) * gradient;
        second[index] = beta2 * second[index] + (1 - beta2) * gradient * gradient;
        change += first[index] * factors[1] / (std::sqrt(second[index] * factors[2]) + epsilon);
      } else {
        change += gradient;
        if (first != nullptr) change = first[index] = momentum * first[index] + change;
      }
      weights[index] -= factors[0] * change;
    }
  };
  return {"optimizer", run};
}

constexpr Entry kUpdatesEntries[] = {
    {"doppio.Accumulate", bind_accumulate},
    {"doppio.AccumulateRows", bind_accumulate_rows},
    {"doppio.AdamW", bind_optimizer},
    {"doppio.Sgd", bind_optimizer},
};

}  // namespace

Family updates() { return kUpdatesEntries; }

}  // namespace doppio::cpu::plain
