#include "formats/base64.h"

#include <cstdint>

namespace doppio {
namespace {

constexpr std::string_view kBase64Digits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

}  // namespace

std::string to_base64(std::string_view bytes) {
  std::string digits;
  for (size_t start = 0; start < bytes.size(); start += 3) {
    const std::string_view group = bytes.substr(start, 3);
    uint32_t bits = 0;
    for (size_t index = 0; index < group.size(); ++index)
      bits |= static_cast<uint8_t>(group[index]) << (16 - 8 * index);
    for (size_t index = 0; index < 4; ++index)
      digits += index <= group.size() ? kBase64Digits[bits >> (18 - 6 * index) & 63] : '=';
  }
  return digits;
}

std::optional<std::string> from_base64(std::string_view digits) {
  std::string bytes;
  size_t bits = 0;
  int count = 0;
  for (const char digit : digits.substr(0, digits.find('='))) {
    const size_t value = kBase64Digits.find(digit);
    if (value == std::string_view::npos) return {};
    bits = bits << 6 | value;
    count += 6;
    if (count < 8) continue;
    count -= 8;
    bytes += static_cast<char>(bits >> count);
  }
  return bytes;
}

}  // namespace doppio
