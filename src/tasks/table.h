// A task's results: rows of one length, which arrive in any order.
#pragma once

#include <algorithm>
#include <cmath>
#include <span>

#include "core/error.h"
#include "core/tensor.h"

namespace doppio::tasks {

class Table {
 public:
  explicit Table(size_t count) : rows_(Tensor::allocate(DType::kFloat32, {static_cast<int64_t>(count), 0})) {}

  void set(size_t index, std::span<const float> row) {
    if (!std::ranges::all_of(row, [](float number) { return std::isfinite(number); }))
      fail(Fault::kInvalidFile, "its result for input {} is not finite", index + 1);
    if (rows_.size() == 0) rows_ = Tensor::allocate(DType::kFloat32, {rows_.shape()[0], std::ssize(row)});
    if (std::ssize(row) != rows_.shape()[1]) fail(Fault::kUnsupported, "its results differ in length");
    std::ranges::copy(row, rows_.data<float>() + index * row.size());
  }

  const Tensor& rows() const { return rows_; }

 private:
  Tensor rows_;
};

}  // namespace doppio::tasks
