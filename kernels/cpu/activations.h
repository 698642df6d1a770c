// An activation as a function of vectors, for kernels that apply it in registers.
#pragma once

#include "kernels/cpu/polynomials.h"

namespace doppio::kernels::DOPPIO_ISA {

HWY_INLINE Vector hard_sigmoid(Vector x, float alpha, float beta) {
  return clip(hn::MulAdd(x, splat(alpha), splat(beta)), splat(0), splat(1));
}

// Gives the function to `apply`, or to `apply_long` if it is a long chain of instructions.
template <typename Apply, typename ApplyLong>
HWY_INLINE void with_activation(const Activation& activation, Apply apply, ApplyLong apply_long) {
  const float alpha = activation.alpha;
  const float beta = activation.beta;
  switch (activation.kind) {
    case Activation::kNone:
      return apply([](Vector x) { return x; });
    case Activation::kClip:
      return apply([=](Vector x) { return clip(x, splat(alpha), splat(beta)); });
    case Activation::kLeakyRelu:
      return apply(
          [=](Vector x) { return hn::IfThenElse(hn::Lt(x, splat(0)), hn::Mul(x, splat(alpha)), x); });
    case Activation::kHardSigmoid:
      return apply([=](Vector x) { return hard_sigmoid(x, alpha, beta); });
    case Activation::kHardSwish:
      return apply([](Vector x) { return hn::Mul(x, hard_sigmoid(x, 1.0F / 6, 0.5F)); });
    case Activation::kSigmoid:
      return apply_long([](Vector x) { return sigmoid(x); });
    case Activation::kSwish:
      return apply_long([=](Vector x) { return gated(x, x, alpha); });
    case Activation::kTanh:
      return apply_long([](Vector x) { return tanh(x); });
    case Activation::kGelu:
      return apply_long([](Vector x) { return gelu(x); });
    case Activation::kGeluTanh:
      return apply_long([](Vector x) { return gelu_tanh(x); });
  }
}

}  // namespace doppio::kernels::DOPPIO_ISA
