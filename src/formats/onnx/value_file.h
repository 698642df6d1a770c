// ONNX's .pb files: one TensorProto, SequenceProto or OptionalProto.
#pragma once

#include "core/file.h"
#include "graph/graph.h"

namespace doppio::onnx_format {

// The bytes do not say which of the three they are; `expected` does.
Tensor read_value(Bytes bytes, const Facts& expected);

std::string serialize_value(const Tensor& value);

}  // namespace doppio::onnx_format
