// The CPU kernels that only training needs. See table.h for the conventions.
#pragma once

#include "kernels/cpu/table.h"

namespace doppio::kernels {

// The gradient of one row of a NormRow. The scale's is added to.
struct NormGradientRow {
  int64_t length;
  const float* gradient;
  const float* input;
  const float* scale;
  float* of_input;
  float* of_scale;
  float epsilon;
  bool is_centered;
};

// A row-major block, less a number for each column; or as it is, if `origins` is null.
struct Centered {
  const float* data;
  const float* origins;
};

// For each column, the sums of a and of a b.
struct ColumnSums {
  int64_t rows;
  int64_t columns;
  Centered a;
  Centered b;
  float* sums;
  float* products;
};

// output = a a_factors + b b_factors + addends, with factors and addends for each column. `b` may be null.
struct ColumnBlend {
  int64_t rows;
  int64_t columns;
  Centered a;
  const float* a_factors;
  const float* b;
  const float* b_factors;
  const float* addends;
  float* output;
};

struct Exponentials {
  float largest;
  float sum;  // Of exp(x - largest).
};

// See doppio.AdamW. Without second moments it is doppio.Sgd, whose first moments may be null too.
struct OptimizerStep {
  int64_t count;
  float* weights;
  float* gradients;
  float* first_moments;
  float* second_moments;
  float rate;
  float first_correction;
  float second_correction;
  float gradient_scale;
  float momentum;
  float beta2;
  float epsilon;
  float decay;
};

struct TrainingTable {
  // `value` is the result of a clip, a hard sigmoid, a sigmoid or a tanh, and the input of any other.
  void (*activation_gradient)(const Activation&, const float* gradient, const float* value, float* output,
                              int64_t count);
  void (*softmax_gradient)(const float* gradient, const float* probabilities, float* output, int64_t count);
  void (*norm_gradient)(const NormGradientRow&);
  void (*sum_columns)(const ColumnSums&);
  void (*blend_columns)(const ColumnBlend&);
  Exponentials (*sum_exponentials)(const float* input, int64_t count);

  // Adds each channel's gradient to the first of the taps that has its largest input.
  void (*max_pool_gradient)(const int64_t* taps, int64_t tap_count, const float* input, const float* gradient,
                            float* output, int64_t channels);
  void (*optimize)(const OptimizerStep&);
};

namespace baseline {
const TrainingTable& training_table();
}
namespace avx2 {
const TrainingTable& training_table();
}
namespace avx512 {
const TrainingTable& training_table();
}

}  // namespace doppio::kernels
