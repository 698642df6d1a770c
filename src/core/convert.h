// Conversion between the numeric dtypes, as ONNX's Cast defines it. This is the plain specification; the
// CPU back end has vector kernels for the common pairs.
#pragma once

#include <cstdint>

#include "core/tensor.h"

namespace doppio {

// Converts `count` elements, which may be unaligned. Floating-point results round to nearest, ties to even;
// `saturate` makes the 8-bit ones stop at their largest value. Floating-point numbers become integers by
// truncation (NaN gives 0), and integers wrap. Rejects strings and complex numbers.
void convert_elements(const void* source, DType from, void* target, DType to, int64_t count,
                      bool saturate = true);

// A converted copy or, if it has that dtype already, `tensor` itself.
Tensor convert(const Tensor& tensor, DType to);

}  // namespace doppio
