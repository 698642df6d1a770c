// From a quantised matrix as a hub folder has it to an encoding of the same size.
#pragma once

#include "core/encoding.h"
#include "formats/safetensors.h"

namespace doppio::models {

// weight = scale (code - zero point), with both for each group of a row.
struct CodedMatrix {
  Shape shape;
  DType code_type;  // As GroupFormat's.
  int64_t group_size;
  safetensors::Entry scales;
  Tensors sources;

  // Writes a byte for each code of the rows [begin,end).
  std::function<void(int64_t begin, int64_t end, uint8_t* codes)> read_codes = nullptr;
  std::function<int64_t(int64_t row, int64_t group)> scale_index = nullptr;
  std::function<int(int64_t row, int64_t group)> zero_point = nullptr;  // Without it, the middle code.

  // Each column's group, if they are not in order.
  Integers groups = {};

  // Groups that no GroupFormat holds become float32.
  EncodedTensor encoded() const;
};

// E2M1 codes, two to a byte and in order, with an 8-bit scale for each 32 (MXFP4) or 16 (NVFP4).
EncodedTensor encode_float4(const Shape& shape, const Tensor& codes, const safetensors::Entry& scales,
                            float scale);

}  // namespace doppio::models
