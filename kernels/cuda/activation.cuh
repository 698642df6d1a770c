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

// Those that have only one version. It leaves any other alone.
template <int kWidth>
__device__ inline void activate_simply(Vector<float, kWidth>& values, const ActivationArguments& activation) {
  const float alpha = activation.alpha;
  const float beta = activation.beta;
  switch (activation.kind) {
    case ActivationArguments::kClip:
      return transform(values, [&](float x) { return clip(x, alpha, beta); });
    case ActivationArguments::kLeakyRelu:
      return transform(values, [&](float x) { return x < 0 ? alpha * x : x; });
    case ActivationArguments::kHardSigmoid:
      return transform(values, [&](float x) { return clip(alpha * x + beta, 0, 1); });
    case ActivationArguments::kHardSwish:
      return transform(values, [](float x) { return x * clip(x * (1.0f / 6) + 0.5f, 0, 1); });
    case ActivationArguments::kTanh:
      return transform(values, [](float x) { return tanhf(x); });
    default:
      return;
  }
}

constexpr float kRootOfTwoOverPi = 0.79788456f;
constexpr float kGeluCubic = 0.044715f;

template <int kWidth>
__device__ inline void activate(Vector<float, kWidth>& values, const ActivationArguments& activation) {
  constexpr float kRootOfHalf = 0.70710678f;
  switch (activation.kind) {
    case ActivationArguments::kSigmoid:
      return transform(values, [](float x) { return sigmoid(x); });
    case ActivationArguments::kSwish:
      return transform(values, [&](float x) { return x * sigmoid(activation.alpha * x); });
    case ActivationArguments::kGelu:
      return transform(values, [](float x) { return 0.5f * x * (1 + erff(x * kRootOfHalf)); });
    case ActivationArguments::kGeluTanh:
      return transform(values, [](float x) {
        return 0.5f * x * (1 + tanhf(kRootOfTwoOverPi * (x + kGeluCubic * x * x * x)));
      });
    default:
      return activate_simply(values, activation);
  }
}

// One instruction, without exp2f()'s care for subnormal results.
__device__ inline float power_of_two(float exponent) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(exponent));
  return result;
}

constexpr float kLog2OfE = 1.44269504f;

__device__ inline float times_sigmoid(float factor, float x) {
  float inverse;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(1 + power_of_two(x * -kLog2OfE)));
  return factor * inverse;
}

// x Phi(x) = max(x, 0) - |x| Phi(-|x|). The polynomial is a fit to the logarithm of that tail.
__device__ inline float quick_gelu(float x) {
  constexpr float kTerms[] = {2.81117009e-5f, -6.97847921e-4f, 7.73715228e-3f, -5.27086109e-2f,
                              -0.45938766f,   -1.15100539f,    -1.00000596f};
  const float size = fminf(fabsf(x), 6);
  float logarithm = kTerms[0];
#pragma unroll
  for (int term = 1; term < 7; ++term) logarithm = logarithm * size + kTerms[term];
  return 0.5f * (x + fabsf(x)) - size * power_of_two(logarithm);
}

// For the results of 16-bit products. It is off by about 1e-6, and takes a third of the instructions.
template <int kWidth>
__device__ inline void activate_quickly(Vector<float, kWidth>& values,
                                        const ActivationArguments& activation) {
  constexpr float kLinear = 2 * kRootOfTwoOverPi;
  switch (activation.kind) {
    case ActivationArguments::kSigmoid:
      return transform(values, [](float x) { return times_sigmoid(1, x); });
    case ActivationArguments::kSwish:
      return transform(values, [&](float x) { return times_sigmoid(x, activation.alpha * x); });
    case ActivationArguments::kGelu:
      return transform(values, quick_gelu);
    case ActivationArguments::kGeluTanh:
      return transform(
          values, [](float x) { return times_sigmoid(x, x * (kLinear + kLinear * kGeluCubic * x * x)); });
    default:
      return activate_simply(values, activation);
  }
}

}  // namespace doppio::cuda
