// The inputs of the fused operators, which fused.cc specifies.
#pragma once

#include "core/dtype.h"

namespace doppio::fused {

constexpr size_t kWeight = 1;
constexpr size_t kBias = 2;
constexpr size_t kResidual = 3;

// doppio.PointwiseConv's.
constexpr size_t kScale = 4;
constexpr size_t kShift = 5;
constexpr size_t kMoreParts = 6;

// Each scale is followed by its zero point.
constexpr size_t kInputScale = 4;
constexpr size_t kWeightScale = 6;
constexpr size_t kWeightZero = 7;
constexpr size_t kOutputScale = 8;

// doppio.Attention's attributes for its first three inputs.
constexpr const char* kAttentionLayouts[] = {"query_perm", "key_perm", "value_perm"};

// The types that the quantised forms take.
constexpr bool is_byte(DType dtype) { return dtype == DType::kUint8 || dtype == DType::kInt8; }

}  // namespace doppio::fused
