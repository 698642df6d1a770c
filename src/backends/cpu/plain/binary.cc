// Functions of two numbers of one type. Integers wrap, and dividing one by zero is an error.
#include "backends/cpu/plain/numbers.h"
#include "backends/cpu/plain/rows.h"
#include "core/error.h"

namespace doppio::cpu::plain {
namespace {

template <typename T, auto kFunction>
void combine_row(const void* const* inputs, void* output, int64_t count, const Parameters& /*parameters*/) {
  using Result = std::conditional_t<std::is_same_v<decltype(kFunction(T{}, T{})), bool>, uint8_t, T>;
  const T* left = static_cast<const T*>(inputs[0]);
  const T* right = static_cast<const T*>(inputs[1]);
  for (int64_t index = 0; index < count; ++index) {
    static_cast<Result*>(output)[index] = static_cast<Result>(kFunction(left[index], right[index]));
  }
}

template <auto kFunction>
RowFunction of_two_numbers(DType dtype) {
  return choose_number(dtype, []<typename T>(T) -> RowFunction { return combine_row<T, kFunction>; });
}

template <auto kFunction>
RowFunction of_integers(DType dtype) {
  return choose_integer(dtype, []<typename T>(T) -> RowFunction { return combine_row<T, kFunction>; });
}

// For functions that give the same bits whether or not integers are signed.
template <auto kFunction>
RowFunction of_bits(DType dtype) {
  return choose_integer(
      dtype, []<typename T>(T) -> RowFunction { return combine_row<std::make_unsigned_t<T>, kFunction>; });
}

template <auto kFunction>
RowFunction of_reals_or_bits(DType dtype) {
  if (!is_floating(dtype)) return of_bits<kFunction>(dtype);
  return choose_real(dtype, []<typename T>(T) -> RowFunction { return combine_row<T, kFunction>; });
}

template <auto kFunction>
RowFunction of_bools(DType dtype) {
  return dtype == DType::kBool ? combine_row<uint8_t, kFunction> : nullptr;
}

constexpr auto kAdd = [](auto x, auto y) { return wrapping(x) + wrapping(y); };
constexpr auto kSubtract = [](auto x, auto y) { return wrapping(x) - wrapping(y); };
constexpr auto kMultiply = [](auto x, auto y) { return wrapping(x) * wrapping(y); };
constexpr auto kLarger = [](auto x, auto y) { return larger(x, y); };
constexpr auto kSmaller = [](auto x, auto y) { return smaller(x, y); };
constexpr auto kPRelu = [](auto x, auto slope) { return is_negative(x) ? kMultiply(x, slope) : wrapping(x); };
constexpr auto kEqual = [](auto x, auto y) { return x == y; };
constexpr auto kLess = [](auto x, auto y) { return x < y; };
constexpr auto kLessOrEqual = [](auto x, auto y) { return x <= y; };
constexpr auto kBitwiseAnd = [](auto x, auto y) { return x & y; };
constexpr auto kBitwiseOr = [](auto x, auto y) { return x | y; };
constexpr auto kBitwiseXor = [](auto x, auto y) { return x ^ y; };
constexpr auto kAnd = [](uint8_t x, uint8_t y) { return std::min(x, y) != 0; };
constexpr auto kOr = [](uint8_t x, uint8_t y) { return (x | y) != 0; };
constexpr auto kXor = [](uint8_t x, uint8_t y) { return (x != 0) != (y != 0); };

[[noreturn]] void reject_zero_divisor() { reject("an integer is divided by zero"); }

constexpr auto kDivide = []<typename T>(T x, T y) {
  if constexpr (std::is_integral_v<T>) {
    if (y == 0) reject_zero_divisor();
    if (is_negative(y) && y == T(-1)) return static_cast<T>(-wrapping(x));
  }
  return static_cast<T>(x / y);
};

// It has the dividend's sign.
constexpr auto kTruncatedRemainder = []<typename T>(T x, T y) {
  if constexpr (std::is_floating_point_v<T>)
    return std::fmod(x, y);
  else
    return static_cast<T>(kSubtract(x, static_cast<T>(kMultiply(kDivide(x, y), y))));
};

// It has the divisor's sign.
constexpr auto kFlooredRemainder = []<typename T>(T x, T y) {
  const T remainder = kTruncatedRemainder(x, y);
  if constexpr (std::is_floating_point_v<T>) {
    if (remainder == 0) return std::copysign(remainder, y);
  }
  return remainder != 0 && is_negative(remainder) != is_negative(y) ? static_cast<T>(remainder + y)
                                                                    : remainder;
};

int64_t integer_power(int64_t base, int64_t exponent) {
  if (exponent < 0) return base == 1 || base == -1 ? (exponent % 2 == 0 ? 1 : base) : 0;
  uint64_t result = 1;
  for (uint64_t square = wrapping(base); exponent > 0; exponent /= 2, square *= square) {
    if (exponent % 2 == 1) result *= square;
  }
  return static_cast<int64_t>(result);
}

constexpr auto kPower = []<typename T>(T x, T y) {
  if constexpr (std::is_floating_point_v<T>)
    return y == 2 ? x * x : std::pow(x, y);
  else
    return integer_power(static_cast<int64_t>(x), static_cast<int64_t>(y));
};

template <typename T>
constexpr bool shifts_all_out(T distance) {
  return wrapping(distance) >= 8 * sizeof(T);
}

constexpr auto kShiftLeft = [](auto x, auto distance) {
  return shifts_all_out(distance) ? 0 : wrapping(x) << distance;
};

constexpr auto kShiftRight = []<typename T>(T x, T distance) {
  if (shifts_all_out(distance)) return static_cast<T>(is_negative(x) ? -1 : 0);
  return static_cast<T>(x >> distance);
};

template <RowFunction (*kChoose)(DType)>
RowFunction or_bools(DType dtype) {
  return kChoose(bool_as_byte(dtype));
}

struct Binary {
  std::string_view op;
  RowFunction (*choose)(DType);
};

// Greater and GreaterOrEqual are bound as their mirror images.
constexpr Binary kBinaryFunctions[] = {
    {"Add", of_reals_or_bits<kAdd>},
    {"And", of_bools<kAnd>},
    {"BitwiseAnd", of_bits<kBitwiseAnd>},
    {"BitwiseOr", of_bits<kBitwiseOr>},
    {"BitwiseXor", of_bits<kBitwiseXor>},
    {"Div", of_two_numbers<kDivide>},
    {"Equal", or_bools<of_reals_or_bits<kEqual>>},
    {"Less", of_two_numbers<kLess>},
    {"LessOrEqual", of_two_numbers<kLessOrEqual>},
    {"Max", or_bools<of_two_numbers<kLarger>>},
    {"Min", or_bools<of_two_numbers<kSmaller>>},
    {"Mul", of_reals_or_bits<kMultiply>},
    {"Or", of_bools<kOr>},
    {"PRelu", of_two_numbers<kPRelu>},
    {"Pow", of_two_numbers<kPower>},
    {"Sub", of_reals_or_bits<kSubtract>},
    {"Xor", of_bools<kXor>},
};

void equal_strings(const void* const* inputs, void* output, int64_t count, const Parameters& /*parameters*/) {
  const auto read = [&](int input, int64_t index) {
    const StringView* view = static_cast<const StringView* const*>(inputs[input])[index];
    return std::string_view(view->data, view->size);
  };
  for (int64_t index = 0; index < count; ++index)
    static_cast<bool*>(output)[index] = read(0, index) == read(1, index);
}

}  // namespace

RowKernel find_binary_row(std::string_view op, const Attributes& attributes, DType dtype) {
  if (op == "Equal" && dtype == DType::kString) return {equal_strings};
  if (op == "Mod") {
    return {attributes.flag("fmod") ? of_two_numbers<kTruncatedRemainder>(dtype)
                                    : of_two_numbers<kFlooredRemainder>(dtype)};
  }
  if (op == "BitShift") {
    const bool is_left = attributes.choice("direction", {"LEFT", "RIGHT"}) == 0;
    return {is_left ? of_bits<kShiftLeft>(dtype) : of_integers<kShiftRight>(dtype)};
  }
  for (const Binary& binary : kBinaryFunctions) {
    if (binary.op == op) return {binary.choose(dtype)};
  }
  return {};
}

}  // namespace doppio::cpu::plain
