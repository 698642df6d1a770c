// The left-hand matrix of a doppio.PointwiseConv, which is joined and scaled on its way into the cache.
#pragma once

#include "backends/cpu/tuned/product.h"

namespace doppio::cpu::tuned {

class Prologue {
 public:
  explicit Prologue(const Binding& binding);

  // Whether nothing broadcasts but the scale and the shift, and they only across pixels and images.
  bool suits(const Binding& binding) const;

  // A block is made of copies, each of which starts at some row and column of it. They have no output yet.
  using Copy = FunctionRef<void(kernels::ScaledCopy copy, int64_t row, int64_t column)>;
  void visit(const Frame& frame, int64_t first_row, int64_t rows, int64_t first_depth, int64_t depth,
             Copy copy) const;

 private:
  struct Part {
    size_t input;
    int64_t first;
    int64_t channels;
  };

  int64_t image_stride(const Binding& binding, size_t index) const {
    return binding.has(index) && binding.input(index).size() > depth_ ? depth_ : 0;
  }

  int64_t pixels_;
  int64_t depth_;
  float low_;
  int64_t scale_stride_;
  int64_t shift_stride_;
  std::vector<Part> parts_;
};

}  // namespace doppio::cpu::tuned
