// The arguments of ttt.cu's kernels. src/graph/operators/ttt.h explains them.
#pragma once

#include "language_arguments.h"

namespace doppio::cuda {

constexpr int kDeepestTttHead = 128;
constexpr int kTttThreads = 512;

struct TttLinearArguments {
  SlotInputs inputs;
  const int* positions;
  const float* hidden;
  const float* rate_weights;
  const float* rate_biases;
  const float* initial;
  const float* norm;
  const float* steps;
  const float* turns;
  int heads;
  int depth;
  int batch;
  float rate;
  float epsilon;
};

struct BitTttArguments {
  SlotInputs inputs;
  float rate;
  float epsilon;
};

}  // namespace doppio::cuda
