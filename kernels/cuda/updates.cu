// Summing gradients, and the optimisers.
#include "indexing.cuh"
#include "numbers.cuh"
#include "update_arguments.h"

namespace doppio::cuda {

template <int kWidth>
__device__ inline void accumulate(const AccumulateArguments& arguments) {
  if (thread_number() >= arguments.count) return;
  const int offset = static_cast<int>(thread_number()) * kWidth;
  auto sums = load<float, kWidth>(arguments.sums, offset);
  const auto values = load_floats<kWidth>(arguments.values, arguments.type, offset);
#pragma unroll
  for (int lane = 0; lane < kWidth; ++lane) sums.at[lane] += values.at[lane];
  store<float>(arguments.sums, offset, sums);
}

// The Gather that this undoes has reported any index that is out of range.
__device__ inline void add_to_row(const AccumulateArguments& arguments) {
  const uint32_t element = thread_number();
  if (element >= arguments.count) return;
  long long row = arguments.indices[element / arguments.length];
  if (row < 0) row += arguments.extent;
  if (row < 0 || row >= arguments.extent) return;
  atomicAdd(arguments.sums + row * arguments.length + element % arguments.length,
            load_floats<1>(arguments.values, arguments.type, static_cast<int>(element)).at[0]);
}

__device__ inline void take_step(const OptimizerArguments& arguments) {
  if (thread_number() >= arguments.count) return;
  using Floats = Vector<float, kOptimizerWidth>;
  const int offset = static_cast<int>(thread_number()) * kOptimizerWidth;
  const auto fetch = [&](const float* state) {
    return state != nullptr ? load<float, kOptimizerWidth>(state, offset) : Floats{};
  };
  Floats weights = fetch(arguments.weights);
  Floats first = fetch(arguments.first_moments);
  Floats second = fetch(arguments.second_moments);
  const Floats gradients = fetch(arguments.gradients);
  const float* factors = arguments.factors;
#pragma unroll
  for (int lane = 0; lane < kOptimizerWidth; ++lane) {
    const float gradient = gradients.at[lane] * factors[3];
    float change = arguments.decay * weights.at[lane];
    if (arguments.second_moments != nullptr) {
      first.at[lane] = arguments.momentum * first.at[lane] + (1 - arguments.momentum) * gradient;
      second.at[lane] = arguments.beta2 * second.at[lane] + (1 - arguments.beta2) * gradient * gradient;
      change += first.at[lane] * factors[1] / (sqrtf(second.at[lane] * factors[2]) + arguments.epsilon);
    } else {
      change = first.at[lane] = arguments.momentum * first.at[lane] + change + gradient;
    }
    weights.at[lane] -= factors[0] * change;
  }
  store<float>(arguments.weights, offset, weights);
  store<float>(arguments.gradients, offset, Floats{});
  if (arguments.first_moments != nullptr) store<float>(arguments.first_moments, offset, first);
  if (arguments.second_moments != nullptr) store<float>(arguments.second_moments, offset, second);
}

DOPPIO_KERNEL(accumulate_1, AccumulateArguments, accumulate<1>)
DOPPIO_KERNEL(accumulate_4, AccumulateArguments, accumulate<4>)
DOPPIO_KERNEL(accumulate_rows, AccumulateArguments, add_to_row)
DOPPIO_KERNEL(optimize, OptimizerArguments, take_step)

}  // namespace doppio::cuda
