// Elementwise functions over contiguous rows. There is one loop for each function and type; broadcasting
// is done around it.
#pragma once

#include <array>

#include "graph/attributes.h"

namespace doppio::cpu::plain {

// An activation's constants, such as alpha and beta.
using Parameters = std::array<double, 2>;

// The output may be one of the inputs.
using RowFunction = void (*)(const void* const* inputs, void* output, int64_t count, const Parameters&);

struct RowKernel {
  RowFunction function = nullptr;  // Null if the operator has none for the dtype.
  Parameters parameters = {};
};

RowKernel find_unary_row(std::string_view op, const Attributes& attributes, DType dtype);
RowKernel find_binary_row(std::string_view op, const Attributes& attributes, DType dtype);

}  // namespace doppio::cpu::plain
