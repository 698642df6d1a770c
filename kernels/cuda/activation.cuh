// The activation that ends a fused kernel.
#pragma once

#include "numbers.cuh"

namespace doppio::cuda {

__device__ inline float clip(float x, float low, float high) {
  const float raised = x < low ? low : x;
  return raised > high ? high : raised;
}

__device__ inline float sigmoid(float x) { return 1 / (1 + expf(-x)); }

template <int kWidth, typename Function>
__device__ inline void transform(Vector<float, kWidth>& values, Function function) {
#pragma unroll
  for (int lane = 0; lane < kWidth; ++lane) values.at[lane] = function(values.at[lane]);
}

template <int kWidth>
__device__ inline void activate(Vector<float, kWidth>& values, const ActivationArguments& activation) {
  constexpr float kRootOfHalf = 0.70710678f;
  constexpr float kRootOfTwoOverPi = 0.79788456f;
  constexpr float kGeluCubic = 0.044715f;
  const float alpha = activation.alpha;
  const float beta = activation.beta;

  switch (activation.kind) {
    case ActivationArguments::kNone:
      return;
    case ActivationArguments::kClip:
      return transform(values, [&](float x) { return clip(x, alpha, beta); });
    case ActivationArguments::kLeakyRelu:
      return transform(values, [&](float x) { return x < 0 ? alpha * x : x; });
    case ActivationArguments::kHardSigmoid:
      return transform(values, [&](float x) { return clip(alpha * x + beta, 0, 1); });
    case ActivationArguments::kHardSwish:
      return transform(values, [](float x) { return x * clip(x * (1.0f / 6) + 0.5f, 0, 1); });
    case ActivationArguments::kSigmoid:
      return transform(values, [](float x) { return sigmoid(x); });
    case ActivationArguments::kSwish:
      return transform(values, [&](float x) { return x * sigmoid(alpha * x); });
    case ActivationArguments::kTanh:
      return transform(values, [](float x) { return tanhf(x); });
    case ActivationArguments::kGelu:
      return transform(values, [](float x) { return 0.5f * x * (1 + erff(x * kRootOfHalf)); });
    case ActivationArguments::kGeluTanh:
      return transform(values, [](float x) {
        return 0.5f * x * (1 + tanhf(kRootOfTwoOverPi * (x + kGeluCubic * x * x * x)));
      });
  }
}

}  // namespace doppio::cuda
