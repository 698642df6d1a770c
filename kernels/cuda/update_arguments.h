// The arguments of updates.cu's kernels.
#pragma once

#include "arguments.h"

namespace doppio::cuda {

struct AccumulateArguments {
  float* sums;
  const void* values;
  const long long* indices;  // For accumulate_rows: where each row goes.
  Type type;
  uint32_t count;  // Threads.
  uint32_t length;
  uint32_t extent;
};

// Each thread takes this many weights.
constexpr int kOptimizerWidth = 4;

// See doppio.AdamW. Without second moments it is doppio.Sgd, whose first moments may be null too.
struct OptimizerArguments {
  const float* factors;
  float* weights;
  float* gradients;
  float* first_moments;
  float* second_moments;
  uint32_t count;  // Threads.
  float momentum;
  float beta2;
  float epsilon;
  float decay;
};

}  // namespace doppio::cuda
