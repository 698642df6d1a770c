#include "core/convert.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "core/error.h"

namespace doppio {
namespace {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();

// A binary floating-point format narrower than float32.
struct SmallFloat {
  enum class Specials {
    kIeee,          // The top exponent holds infinity and NaN.
    kNanOnly,       // All ones is NaN.
    kNegativeZero,  // The pattern of -0 is NaN.
    kNone,
  };

  int exponent_bits;
  int mantissa_bits;
  int bias;
  Specials specials;

  uint32_t sign_bit() const { return 1U << (exponent_bits + mantissa_bits); }
  uint32_t infinity() const { return sign_bit() - (1U << mantissa_bits); }

  uint32_t largest() const {
    if (specials == Specials::kIeee) return infinity() - 1;
    return sign_bit() - (specials == Specials::kNanOnly ? 2 : 1);
  }

  uint32_t nan(uint32_t sign) const {
    if (specials == Specials::kIeee) return sign | infinity() | (1U << (mantissa_bits - 1));
    return specials == Specials::kNanOnly ? sign | (sign_bit() - 1) : sign_bit();
  }

  double decode(uint32_t bits) const {
    if (specials == Specials::kNegativeZero && bits == sign_bit()) return kNan;
    const double sign = (bits & sign_bit()) != 0 ? -1.0 : 1.0;
    const uint32_t magnitude = bits & (sign_bit() - 1);
    if (magnitude > largest()) {
      return std::copysign(specials == Specials::kIeee && magnitude == infinity() ? kInfinity : kNan, sign);
    }
    const auto exponent = static_cast<int>(magnitude >> mantissa_bits);
    const uint32_t fraction = magnitude & ((1U << mantissa_bits) - 1);
    const uint32_t significand = exponent == 0 ? fraction : fraction | (1U << mantissa_bits);
    return sign * significand * power_of_two(std::max(exponent, 1) - bias - mantissa_bits);
  }

  uint32_t encode(double value, bool saturate) const {
    const uint32_t sign = std::signbit(value) ? sign_bit() : 0;
    if (std::isnan(value)) return nan(sign);

    // Counting in units of the last place makes a carry out of the mantissa raise the exponent.
    const double magnitude = std::min(std::fabs(value), power_of_two(200));
    const auto exponent =
        std::max(static_cast<int>(std::bit_cast<uint64_t>(magnitude) >> 52) - 1023, 1 - bias);
    const auto units = static_cast<uint32_t>(std::lrint(magnitude * power_of_two(mantissa_bits - exponent)));
    const uint32_t bits = (static_cast<uint32_t>(exponent + bias - 1) << mantissa_bits) + units;

    if (bits == 0 && specials == Specials::kNegativeZero) return 0;
    if (bits <= largest()) return sign | bits;
    if (saturate || specials == Specials::kNone) return sign | largest();
    return specials == Specials::kIeee ? sign | infinity() : nan(sign);
  }

  static double power_of_two(int exponent) {
    return std::bit_cast<double>(static_cast<uint64_t>(exponent + 1023) << 52);
  }
};

SmallFloat small_float(DType dtype) {
  using enum SmallFloat::Specials;
  switch (dtype) {
    case DType::kFloat16:
      return {5, 10, 15, kIeee};
    case DType::kBfloat16:
      return {8, 7, 127, kIeee};
    case DType::kFloat8E4m3fn:
      return {4, 3, 7, kNanOnly};
    case DType::kFloat8E4m3fnuz:
      return {4, 3, 8, kNegativeZero};
    case DType::kFloat8E5m2:
      return {5, 2, 15, kIeee};
    case DType::kFloat8E5m2fnuz:
      return {5, 2, 16, kNegativeZero};
    default:
      return {2, 1, 1, kNone};
  }
}

// float8_e8m0 is a bare exponent. It rounds up, as Cast does by default.
double decode_exponent(uint64_t bits) {
  return bits == 255 ? kNan : SmallFloat::power_of_two(static_cast<int>(bits) - 127);
}

uint64_t encode_exponent(double value, bool saturate) {
  if (std::isnan(value)) return 255;
  const double exponent = std::ceil(std::log2(std::fabs(value))) + 127;
  if (exponent > 254) return saturate ? 254 : 255;
  return exponent < 0 ? 0 : static_cast<uint64_t>(exponent);
}

// Elements pass through a block of 64-bit words: raw bits first, then an integer or a double.
constexpr int64_t kBlock = 256;
using Words = std::span<uint64_t>;

template <typename T>
void load_words(const std::byte* source, Words words) {
  for (uint64_t& word : words) {
    T element;
    std::memcpy(&element, source, sizeof element);
    source += sizeof element;
    word = element;
  }
}

template <typename T>
void store_words(Words words, std::byte* target) {
  for (const uint64_t word : words) {
    const auto element = static_cast<T>(word);
    std::memcpy(target, &element, sizeof element);
    target += sizeof element;
  }
}

void load(const std::byte* source, int bits, Words words) {
  if (bits == 64) return load_words<uint64_t>(source, words);
  if (bits == 32) return load_words<uint32_t>(source, words);
  if (bits == 16) return load_words<uint16_t>(source, words);
  if (bits == 8) return load_words<uint8_t>(source, words);
  for (size_t index = 0; index < words.size(); ++index) {
    const size_t position = index * bits;
    words[index] = (static_cast<unsigned>(source[position / 8]) >> (position % 8)) & ((1U << bits) - 1);
  }
}

void store(Words words, int bits, std::byte* target) {
  if (bits == 64) return store_words<uint64_t>(words, target);
  if (bits == 32) return store_words<uint32_t>(words, target);
  if (bits == 16) return store_words<uint16_t>(words, target);
  if (bits == 8) return store_words<uint8_t>(words, target);
  std::memset(target, 0, (words.size() * bits + 7) / 8);
  for (size_t index = 0; index < words.size(); ++index) {
    const size_t position = index * bits;
    target[position / 8] |= static_cast<std::byte>((words[index] & ((1U << bits) - 1)) << (position % 8));
  }
}

template <typename Function>
void decode_each(Words words, Function decode) {
  for (uint64_t& word : words) word = std::bit_cast<uint64_t>(static_cast<double>(decode(word)));
}

template <typename Function>
void encode_each(Words words, Function encode) {
  for (uint64_t& word : words) word = encode(std::bit_cast<double>(word));
}

void extend_integers(Words words, DType dtype) {
  const int unused = 64 - bit_count(dtype);
  if (dtype == DType::kBool) {
    for (uint64_t& word : words) word = word != 0 ? 1 : 0;
  } else if (is_signed(dtype)) {
    for (uint64_t& word : words) word = static_cast<uint64_t>(static_cast<int64_t>(word << unused) >> unused);
  }
}

void to_doubles(Words words, DType dtype) {
  if (dtype == DType::kFloat64) return;
  if (dtype == DType::kUint64) return decode_each(words, [](uint64_t word) { return word; });
  if (!is_floating(dtype))
    return decode_each(words, [](uint64_t word) { return static_cast<int64_t>(word); });
  if (dtype == DType::kFloat8E8m0) return decode_each(words, decode_exponent);
  if (dtype == DType::kFloat32) {
    return decode_each(words,
                       [](uint64_t word) { return std::bit_cast<float>(static_cast<uint32_t>(word)); });
  }
  const SmallFloat format = small_float(dtype);
  decode_each(words, [&](uint64_t word) { return format.decode(static_cast<uint32_t>(word)); });
}

uint64_t truncate(double value, bool is_unsigned_64) {
  constexpr double kLimit = 0x1p63;
  if (std::isnan(value)) return 0;
  if (value < -kLimit) return uint64_t{1} << 63;
  if (value < kLimit) return static_cast<uint64_t>(static_cast<int64_t>(value));
  if (!is_unsigned_64) return INT64_MAX;
  return value < 2 * kLimit ? static_cast<uint64_t>(value) : UINT64_MAX;
}

void from_doubles(Words words, DType dtype, bool saturate) {
  if (dtype == DType::kFloat64) return;
  if (dtype == DType::kBool) return encode_each(words, [](double value) { return value != 0 ? 1 : 0; });
  if (is_integer(dtype) && bit_count(dtype) < 8) {
    // ONNX leaves a number that is out of range undefined; its reference implementation gives zero.
    const double levels = 1 << bit_count(dtype);
    const double least = is_signed(dtype) ? -levels / 2 : 0;
    return encode_each(words, [&](double value) {
      return value > least - 1 && value < least + levels ? truncate(value, false) : 0;
    });
  }
  if (is_integer(dtype)) {
    return encode_each(words, [&](double value) { return truncate(value, dtype == DType::kUint64); });
  }
  if (dtype == DType::kFloat32) {
    return encode_each(words,
                       [](double value) { return std::bit_cast<uint32_t>(static_cast<float>(value)); });
  }
  if (dtype == DType::kFloat8E8m0) {
    return encode_each(words, [&](double value) { return encode_exponent(value, saturate); });
  }
  const SmallFloat format = small_float(dtype);
  const bool stops = saturate && bit_count(dtype) <= 8;
  encode_each(words, [&](double value) { return format.encode(value, stops); });
}

bool is_real(DType dtype) { return is_floating(dtype) || is_integer(dtype) || dtype == DType::kBool; }

}  // namespace

void convert_elements(const void* source, DType from, void* target, DType to, int64_t count, bool saturate) {
  if (!is_real(from) || !is_real(to)) reject("cannot convert {} to {}", name_of(from), name_of(to));
  const int from_bits = bit_count(from);
  const int to_bits = bit_count(to);
  if (from == to) {
    if (count > 0) std::memmove(target, source, static_cast<size_t>(ceil_div(count * from_bits, 8)));
    return;
  }

  uint64_t block[kBlock];
  for (int64_t first = 0; first < count; first += kBlock) {
    const Words words(block, static_cast<size_t>(std::min(kBlock, count - first)));
    load(static_cast<const std::byte*>(source) + first * from_bits / 8, from_bits, words);
    if (!is_floating(from)) extend_integers(words, from);
    if (is_floating(from) || !is_integer(to)) {
      to_doubles(words, from);
      from_doubles(words, to, saturate);
    }
    store(words, to_bits, static_cast<std::byte*>(target) + first * to_bits / 8);
  }
}

Tensor convert(const Tensor& tensor, DType to) {
  if (tensor.dtype() == to) return tensor;
  Tensor result = Tensor::allocate(to, tensor.shape());
  convert_elements(tensor.bytes(), tensor.dtype(), result.bytes(), to, tensor.size());
  return result;
}

}  // namespace doppio
