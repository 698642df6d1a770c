#include "formats/python_json.h"

#include <charconv>
#include <cmath>
#include <optional>

namespace doppio {
namespace {

constexpr size_t kEscapeSize = 6;  // As in \u00e9.

enum class Surrogate { kNone, kHigh, kLow };

Surrogate surrogate_at(std::string_view source, size_t offset) {
  if (source.size() - offset < kEscapeSize || source.substr(offset, 2) != "\\u") return Surrogate::kNone;
  uint32_t code = 0;
  std::from_chars(source.data() + offset + 2, source.data() + offset + kEscapeSize, code, 16);
  if (code < 0xD800 || code > 0xDFFF) return Surrogate::kNone;
  return code < 0xDC00 ? Surrogate::kHigh : Surrogate::kLow;
}

// From just inside a string; returns the offset after it.
size_t mend_string(std::string& source, size_t offset) {
  while (offset < source.size() && source[offset] != '"') {
    const Surrogate surrogate = surrogate_at(source, offset);
    if (surrogate == Surrogate::kHigh && surrogate_at(source, offset + kEscapeSize) == Surrogate::kLow) {
      offset += 2 * kEscapeSize;
      continue;
    }
    if (surrogate != Surrogate::kNone) source.replace(offset, kEscapeSize, "\\ufffd");
    offset += source[offset] == '\\' ? 2 : 1;
  }
  return offset + 1;
}

std::optional<double> non_finite_number(std::string_view word) {
  constexpr size_t kMostDigits = 308;
  if (word == "NaN") return NAN;
  const std::string_view magnitude = word.substr(word.starts_with('-') ? 1 : 0);
  const bool is_huge =
      magnitude.size() > kMostDigits && magnitude.find_first_not_of("0123456789") == std::string_view::npos;
  if (magnitude != "Infinity" && !is_huge) return std::nullopt;
  return word.starts_with('-') ? -INFINITY : INFINITY;
}

}  // namespace

StandardJson standardize_json(std::string_view source) {
  constexpr std::string_view kBreaks = " \t\r\n,:[]{}\"";
  StandardJson result = {std::string(source)};
  size_t numbers = 0;
  for (size_t offset = 0; offset < source.size();) {
    const std::string_view word = source.substr(offset, source.find_first_of(kBreaks, offset) - offset);
    if (word.empty()) {
      offset = source[offset] == '"' ? mend_string(result.source, offset + 1) : offset + 1;
      continue;
    }
    if (const std::optional<double> number = non_finite_number(word)) {
      result.non_finite[numbers] = *number;
      result.source.replace(offset, word.size(), word.size(), ' ')[offset] = '0';
    }
    const char first = result.source[offset];
    if (first == '-' || (first >= '0' && first <= '9')) ++numbers;
    offset += word.size();
  }
  return result;
}

}  // namespace doppio
