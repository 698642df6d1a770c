// Scales and zero points, as the kernels take them.
#pragma once

#include "backends/cpu/tuned/tuned.h"
#include "graph/operators/fused.h"

namespace doppio::cpu::tuned {

struct Geometry;

// A tensor's one scale, at input `index`, and the zero point that may follow it.
class TensorQuantization {
 public:
  TensorQuantization(size_t index, DType dtype)
      : index_(index),
        flip_(dtype == DType::kInt8 || dtype == DType::kInt16 ? 0x80 : 0),
        is_wide_(bit_count(dtype) == 16) {}

  static bool suits(const Binding& binding, size_t index, DType dtype) {
    const bool has_zero = binding.has(index + 1);
    return is_integer(dtype) && (bit_count(dtype) == 8 || bit_count(dtype) == 16) &&
           binding.input(index).dtype == DType::kFloat32 && binding.input(index).size() == 1 &&
           (!has_zero || (binding.input(index + 1).dtype == dtype && binding.input(index + 1).size() == 1));
  }

  bool is_wide() const { return is_wide_; }

  kernels::Quantization read(const Frame& frame) const {
    if (is_wide_) {
      const uint16_t* zero = frame.input<uint16_t>(index_ + 1);
      return {*frame.input<float>(index_), (zero != nullptr ? *zero : 0) ^ flip_ << 8, flip_};
    }
    const uint8_t* zero = frame.input<uint8_t>(index_ + 1);
    return {*frame.input<float>(index_), (zero != nullptr ? *zero : 0) ^ flip_, flip_};
  }

 private:
  size_t index_;
  uint8_t flip_;
  bool is_wide_;
};

Kernel bind_quantize(const Binding& binding);
Kernel bind_dequantize(const Binding& binding);
Kernel bind_dynamic_quantize(const Binding& binding);
Kernel bind_quantized_add(const Binding& binding);

// Empty without USE_QNNPACK.
Kernel bind_quantized_linear(const Binding& binding);
Kernel bind_quantized_conv(const Binding& binding);

// For a doppio.QuantizedConv whose groups have one channel each.
Kernel bind_quantized_depthwise(const Binding& binding, const Geometry& geometry);

}  // namespace doppio::cpu::tuned
