// What autodiff and the kernels share about the operators of backward.cc and updates.cc.
#pragma once

#include "graph/activation.h"

namespace doppio {

// Whether doppio.ActivationGradient takes the activation's result, and not its input. Then the input need not
// be kept, and the activation can stay in its product's epilogue.
constexpr bool gradient_reads_result(Activation::Kind kind) {
  using Kind = Activation::Kind;
  return kind == Kind::kClip || kind == Kind::kHardSigmoid || kind == Kind::kSigmoid || kind == Kind::kTanh;
}

// The inputs of doppio.AdamW and doppio.Sgd.
namespace update {
constexpr size_t kFactors = 0;
constexpr size_t kWeights = 1;
constexpr size_t kGradients = 2;
constexpr size_t kFirstMoments = 3;
constexpr size_t kSecondMoments = 4;
constexpr int64_t kFactorCount = 4;
}  // namespace update

}  // namespace doppio
