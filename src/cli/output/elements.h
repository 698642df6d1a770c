// Tensors of any dtype, as numbers and as text.
#pragma once

#include <doppio/doppio.hpp>
#include <string>

namespace doppio::cli {

bool is_floating(DType dtype);
bool is_integer(DType dtype);  // Not bool.
bool is_complex(DType dtype);
bool is_container(DType dtype);  // A sequence, a map or an empty optional.

// The values as float64. A complex tensor gains a last axis for its real and imaginary parts.
Tensor to_float64(const Tensor& tensor);

// Such as "[1,3,224,224]".
std::string format_shape(const Shape& shape);

// Such as "float32[1,3,224,224]".
std::string format_type(const Tensor& tensor);

// The first `count` elements of any tensor but a sequence or an empty optional.
std::vector<std::string> format_elements(const Tensor& tensor, size_t count);

}  // namespace doppio::cli
