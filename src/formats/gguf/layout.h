// What GGUF's reader and writer agree on. Numbers are little-endian, and a string follows its 64-bit length.
//
//   "GGUF", version (32 bits), tensor count (64), key count (64)
//   each key:     name, type (32), value; an array is a type (32), a count (64) and the elements
//   each tensor:  name, rank (32), sizes (64 each, the row's first), encoding (32), offset in the data (64)
//   padding to the alignment, then the data
#pragma once

#include <bit>
#include <string_view>

#include "core/dtype.h"

namespace doppio::gguf {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "GGUF";
constexpr uint32_t kVersion = 3;
constexpr uint32_t kMaxTensorRank = 4;

constexpr const char* kAlignmentKey = "general.alignment";
constexpr int64_t kDefaultAlignment = 32;

// An I2_S tensor ends with its float32 scale, padded to this size.
constexpr int64_t kI2STrailer = 32;

// A value's type is its index here.
constexpr uint32_t kArrayType = 9;
constexpr DType kValueTypes[] = {DType::kUint8,  DType::kInt8,      DType::kUint16,  DType::kInt16,
                                 DType::kUint32, DType::kInt32,     DType::kFloat32, DType::kBool,
                                 DType::kString, DType::kUndefined, DType::kUint64,  DType::kInt64,
                                 DType::kFloat64};

}  // namespace doppio::gguf
