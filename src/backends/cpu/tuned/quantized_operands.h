// The inputs and attributes of doppio.QuantizedLinear and doppio.QuantizedConv, as their kernels read them.
#pragma once

#include "backends/cpu/tuned/product.h"
#include "backends/cpu/tuned/quantization.h"

namespace doppio::cpu::tuned {

constexpr unsigned kQuantizedWeightInputs =
    inputs_at(fused::kWeight, fused::kWeightScale, fused::kWeightZero);

// The weights' scale and zero point for each of `columns` columns.
struct ColumnParameters {
  ColumnParameters(const Binding& binding, int64_t columns)
      : scales(binding.input(fused::kWeightScale).constant.to_floats()),
        zeros(binding.has(fused::kWeightZero) ? binding.input(fused::kWeightZero).constant.to_integers()
                                              : Integers{0}) {
    scales.resize(columns, scales.front());
    zeros.resize(columns, zeros.front());
  }

  std::vector<float> scales;
  Integers zeros;
};

// The types of a product's input and output, and its epilogue.
class QuantizedEnds {
 public:
  explicit QuantizedEnds(const Binding& binding)
      : input_(fused::kInputScale, binding.input(0).dtype),
        output_(fused::kOutputScale, binding.output().dtype),
        epilogue_(binding),
        writes_bytes_(binding.has(fused::kOutputScale)) {}

  bool writes_bytes() const { return writes_bytes_; }
  kernels::Quantization input(const Frame& frame) const { return input_.read(frame); }
  kernels::Quantization output(const Frame& frame) const {
    return writes_bytes_ ? output_.read(frame) : kernels::Quantization{1, 0, 0};
  }
  const FusedEpilogue& epilogue() const { return epilogue_; }

 private:
  TensorQuantization input_;
  TensorQuantization output_;
  FusedEpilogue epilogue_;
  bool writes_bytes_;
};

inline bool has_simple_epilogue(const Binding& binding) {
  const Activation::Kind kind = Activation::read(binding.attributes()).kind;
  return !binding.has(fused::kResidual) &&
         (kind == Activation::Kind::kNone || kind == Activation::Kind::kClip);
}

}  // namespace doppio::cpu::tuned
