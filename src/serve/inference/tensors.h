// Tensors as the Open Inference Protocol writes them: in JSON, or as bytes after it.
#pragma once

#include <doppio/tensor.hpp>

#include "serve/field.h"

namespace doppio::serve {

// Such as "FP32". Null if the protocol lacks the type.
const char* datatype_name(DType dtype);

// If the tensor is binary, its bytes are taken from the start of `binary`.
Tensor read_tensor(const Field& input, std::string_view& binary);

// With `binary`, the elements are appended to that.
Json write_tensor(const std::string& name, const Tensor& tensor, std::string* binary);

}  // namespace doppio::serve
