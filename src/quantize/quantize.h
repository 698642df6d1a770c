// Rewrites of an ONNX document that make its products 8-bit. Each returns the main graph's new nodes, and
// fails if no product can be quantised.
#pragma once

#include "core/function_ref.h"
#include "formats/onnx/document.h"

namespace doppio::quantize {

using onnx_format::Document;
using onnx_format::NodeEntry;
using Nodes = std::vector<NodeEntry>;

// MatMul and Gemm become MatMulInteger, whose input is quantised from its own range on every run.
Nodes quantize_dynamically(Document& document);

// The numbers that a value took. It always includes zero, which padding needs to be exact.
struct Range {
  float low = 0;
  float high = 0;
};

// Runs the float model on the samples, and returns a range for each named value.
using Calibrate = FunctionRef<std::vector<Range>(const std::vector<std::string>& names)>;

// Puts QuantizeLinear and DequantizeLinear around Conv, MatMul and Gemm, and the Add and MaxPool between
// them.
Nodes quantize_calibrated(Document& document, Calibrate calibrate);

}  // namespace doppio::quantize
