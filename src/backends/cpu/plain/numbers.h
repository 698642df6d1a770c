// From a dtype to a C++ type, and arithmetic that is defined for every input.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "core/dtype.h"

namespace doppio::cpu::plain {

// Each calls `choose` with a zero of the dtype's C++ type. For any other dtype, it returns an empty result.
template <typename Choose>
auto choose_real(DType dtype, const Choose& choose) -> decltype(choose(float{})) {
  if (dtype == DType::kFloat32) return choose(float{});
  if (dtype == DType::kFloat64) return choose(double{});
  return {};
}

template <typename Choose>
auto choose_integer(DType dtype, const Choose& choose) -> decltype(choose(int32_t{})) {
  if (dtype == DType::kInt8) return choose(int8_t{});
  if (dtype == DType::kInt16) return choose(int16_t{});
  if (dtype == DType::kInt32) return choose(int32_t{});
  if (dtype == DType::kInt64) return choose(int64_t{});
  if (dtype == DType::kUint8) return choose(uint8_t{});
  if (dtype == DType::kUint16) return choose(uint16_t{});
  if (dtype == DType::kUint32) return choose(uint32_t{});
  if (dtype == DType::kUint64) return choose(uint64_t{});
  return {};
}

template <typename Choose>
auto choose_number(DType dtype, const Choose& choose) {
  return is_floating(dtype) ? choose_real(dtype, choose) : choose_integer(dtype, choose);
}

// Bools are stored as bytes, and order as them.
constexpr DType bool_as_byte(DType dtype) { return dtype == DType::kBool ? DType::kUint8 : dtype; }

// A number in a type whose sums and products wrap instead of overflowing.
template <typename T>
constexpr auto wrapping(T value) {
  if constexpr (std::is_floating_point_v<T>) {
    return value;
  } else {
    return static_cast<std::common_type_t<std::make_unsigned_t<T>, unsigned>>(value);
  }
}

template <typename T>
constexpr bool is_nan(T value) {
  if constexpr (std::is_floating_point_v<T>) return std::isnan(value);
  return false;
}

template <typename T>
constexpr bool is_negative(T value) {
  if constexpr (std::is_signed_v<T>) return value < 0;
  return false;
}

// NaN wins both.
template <typename T>
constexpr T larger(T left, T right) {
  return left > right || is_nan(left) ? left : right;
}

template <typename T>
constexpr T smaller(T left, T right) {
  return left < right || is_nan(left) ? left : right;
}

// The identities of larger() and smaller().
template <typename T>
constexpr T kLeast = std::is_floating_point_v<T> ? -std::numeric_limits<T>::infinity()
                                                 : std::numeric_limits<T>::min();
template <typename T>
constexpr T kGreatest = std::is_floating_point_v<T> ? std::numeric_limits<T>::infinity()
                                                    : std::numeric_limits<T>::max();

}  // namespace doppio::cpu::plain
