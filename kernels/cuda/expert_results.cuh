// What an expert adds to its products, as doppio.Experts defines it.
#pragma once

#include "fused_ops.cuh"

namespace doppio::cuda {

// One column of one of a stack's matrices.
class ExpertColumn {
 public:
  ExpertColumn() = default;

  __device__ ExpertColumn(const ProductArguments& arguments, int expert, int matrix, int column) {
    const ExpertGroups& groups = arguments.groups;
    if (groups.scales[matrix] != nullptr) scale_ = groups.scales[matrix][expert];
    if (groups.biases[matrix] != nullptr)
      bias_ = groups.biases[matrix][expert * arguments.ending.columns + column];
  }

  __device__ float first(const ExpertGroups& groups, float sum) const {
    return groups.limit != 0 ? clip(sum * scale_ + bias_, -INFINITY, groups.limit) : sum * scale_ + bias_;
  }

  // Of a gated pair.
  __device__ float second(const ExpertGroups& groups, float sum) const {
    return groups.limit != 0 ? clip(sum * scale_ + bias_, -groups.limit, groups.limit) + 1
                             : sum * scale_ + bias_;
  }

 private:
  float scale_ = 1;
  float bias_ = 0;
};

}  // namespace doppio::cuda
