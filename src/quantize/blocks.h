// The inverse of decode(): choosing each block's scales and codes for the least squared error.
#pragma once

#include "core/encoding.h"

namespace doppio::quantize {

// `count` is a whole number of blocks, and the weights are finite. The encodings are F32, F16, Q8_0, Q5_0,
// Q4_0, Q4_K, Q6_K, TQ2_0 and the ternary planes.
void encode(Encoding encoding, const float* weights, int64_t count, std::byte* target);

// Q8_0 with no search: a block's largest magnitude becomes 127. It is quick enough to do while loading.
void round_to_q8_0(const float* weights, int64_t count, std::byte* target);

}  // namespace doppio::quantize
