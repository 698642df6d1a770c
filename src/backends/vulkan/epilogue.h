// What a product does with its sums, in this order:
//
//   x = sum scale group_scales[group] + bias[group,column] + residual
//   x = activation(clip(x, low, high) + shift), and perhaps its square
//   result = x times what was there, if it is gated; plus the residual, if that is last
#pragma once

#include "backends/vulkan/shader.h"
#include "graph/activation.h"

namespace doppio::vulkan {

struct Epilogue {
  struct Limits {
    float low;
    float high;
    float shift;
  };

  // Of doppio.Linear or doppio.Conv, with so many elements. Nothing if its residual is broadcast.
  static std::optional<Epilogue> of(const Binding& binding, int64_t count);

  // For a product that gives only the columns from `first` on.
  Epilogue from_column(int64_t first) const;

  // 4 if a thread can take so many neighbours, and else 1.
  int unit(int64_t columns) const;

  void pass(Shader& shader, int64_t columns, int result_unit) const;

  Pointer result;
  int64_t pitch;  // Of the result's rows, and the residual's.
  DType dtype = DType::kFloat32;
  float scale = 1;
  Pointer group_scales = {};
  Pointer bias = {};
  Pointer residual = {};
  std::optional<Limits> limits = {};
  Activation activation = {};
  bool is_squared = false;
  bool is_gated = false;
  bool is_residual_last = false;
};

}  // namespace doppio::vulkan
