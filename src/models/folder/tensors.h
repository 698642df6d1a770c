// safetensors' tensors as a checkpoint's.
#pragma once

#include "core/encoding.h"
#include "formats/safetensors.h"

namespace doppio::models {

// Of a tensor that has elements.
EncodedTensor view_of(const safetensors::Entry& entry);

EncodedTensor encode_floats(const std::vector<float>& numbers, Shape shape);

// A byte holds one code from each quarter of the rows, the first in its low bits.
EncodedTensor unpack_ternary(const safetensors::Entry& packed, float scale);

// BitNet's rounding: to the nearest of -1, 0 and 1 times the mean magnitude.
EncodedTensor round_to_ternary(const EncodedTensor& source);

}  // namespace doppio::models
