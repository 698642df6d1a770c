// Summing gradients, and the optimisers.
#include "backends/cpu/tuned/flush_subnormals.h"
#include "backends/cpu/tuned/training.h"
#include "graph/operators/backward.h"

namespace doppio::cpu::tuned {

Kernel bind_accumulate(const Binding& binding) {
  return {"accumulate", [count = binding.input(0).size()](const Frame& frame) {
            frame.threads.for_ranges(count, 1, [&](int64_t begin, int64_t end) {
              float* sums = reinterpret_cast<float*>(frame.state(0)) + begin;
              table().binary(kernels::Binary::kAdd, {sums, false}, {frame.input<float>(1) + begin, false},
                             sums, end - begin);
            });
          }};
}

Kernel bind_optimizer(const Binding& binding) {
  constexpr int64_t kCost = 8;
  const Attributes& attributes = binding.attributes();
  const auto run = [count = binding.input(update::kWeights).size(), momentum = attributes.real("momentum", 0),
                    beta2 = attributes.real("beta2", 0), epsilon = attributes.real("epsilon", 0),
                    decay = attributes.real("decay", 0)](const Frame& frame) {
    const float* factors = frame.input<float>(update::kFactors);
    frame.threads.for_ranges(count, kCost, [&](int64_t begin, int64_t end) {
      const auto at = [&](size_t state) {
        return state < frame.inputs.size() ? reinterpret_cast<float*>(frame.state(state)) + begin : nullptr;
      };
      // The moments of a weight that has no gradient for a while shrink that far.
      [[maybe_unused]] const FlushSubnormals flush;
      training_table().optimize({end - begin, at(update::kWeights), at(update::kGradients),
                                 at(update::kFirstMoments), at(update::kSecondMoments), factors[0],
                                 factors[1], factors[2], factors[3], momentum, beta2, epsilon, decay});
    });
  };
  return {"optimizer", run};
}

}  // namespace doppio::cpu::tuned
