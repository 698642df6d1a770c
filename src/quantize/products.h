// The nodes that multiply by a constant weight, and those weights in 8 bits.
#pragma once

#include <optional>

#include "quantize/quantize.h"

namespace doppio::quantize {

// The axis of the weight that has the output channels, if `node` is a Conv, a MatMul or a plain Gemm of a
// computed input with a finite float32 constant.
std::optional<int> channel_axis_of(const Document& document, const NodeEntry& node);

// weight = values * scales, where the values are in [-127, 127].
struct QuantizedWeight {
  Tensor values;
  std::vector<float> scales;
};

// A scale for each position along `axis` or, without one, a single scale.
QuantizedWeight quantize_weight(const Tensor& weight, std::optional<int> axis);

// Fails unless the document's opset has the operators that quantised models need.
void check_opset(const Document& document);

}  // namespace doppio::quantize
