// Element types.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

namespace doppio {

// The numbers are ONNX's and doppio_dtype's.
enum class DType : int {
  kUndefined = 0,
  kFloat32,
  kUint8,
  kInt8,
  kUint16,
  kInt16,
  kInt32,
  kInt64,
  kString,  // Each element is a `const StringView*`, so strings move like any 8-byte type.
  kBool,
  kFloat16,
  kFloat64,
  kUint32,
  kUint64,
  kComplex64,
  kComplex128,
  kBfloat16,
  kFloat8E4m3fn,
  kFloat8E4m3fnuz,
  kFloat8E5m2,
  kFloat8E5m2fnuz,
  kUint4,  // Types under 8 bits are packed, first element in the low bits.
  kInt4,
  kFloat4E2m1,
  kFloat8E8m0,
  kUint2,
  kInt2,
  kSequence = 1000,  // A list of tensors, or of maps.
  kNone,             // An empty optional; a full one is the value that it holds.
  kMap,              // A vector of keys, and one of their values.
};

// Fails on a number that is no element type.
DType dtype_from_onnx(int64_t number);

const char* name_of(DType dtype);
int bit_count(DType dtype);
bool is_floating(DType dtype);
bool is_integer(DType dtype);  // Not bool.
bool is_signed(DType dtype);

// Bytes in one element; fails for the packed types.
size_t element_size(DType dtype);

// Whether values own other objects, and so cannot live in an arena.
constexpr bool is_boxed(DType dtype) { return dtype == DType::kString || dtype >= DType::kSequence; }

template <typename T>
constexpr DType dtype_of() {
  static_assert(std::is_arithmetic_v<T>);
  if (std::is_same_v<T, bool>) return DType::kBool;
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? DType::kFloat32 : DType::kFloat64;
  if (sizeof(T) == 1) return std::is_signed_v<T> ? DType::kInt8 : DType::kUint8;
  if (sizeof(T) == 2) return std::is_signed_v<T> ? DType::kInt16 : DType::kUint16;
  if (sizeof(T) == 4) return std::is_signed_v<T> ? DType::kInt32 : DType::kUint32;
  return std::is_signed_v<T> ? DType::kInt64 : DType::kUint64;
}

}  // namespace doppio
