// From a Json to text.
#include <algorithm>
#include <charconv>
#include <cmath>

#include "core/error.h"
#include "formats/json.h"
#include "formats/utf8.h"

namespace doppio {
namespace {

template <typename T>
void append_number(std::string& output, T value) {
  if (!std::isfinite(value)) {
    output += "null";
    return;
  }
  char digits[32];
  const std::string_view number(digits, std::to_chars(digits, std::end(digits), value).ptr - digits);
  output += number;
  // Clients tell a float from an integer by its spelling.
  if (std::is_floating_point_v<T> && number.find_first_of(".e") == std::string_view::npos) output += ".0";
}

}  // namespace

struct Json::Writer {
  void write(const Json& value) { std::visit(*this, value.value_); }

  void operator()(std::monostate) { output += "null"; }
  void operator()(bool value) { output += value ? "true" : "false"; }
  void operator()(std::integral auto value) { append_number(output, value); }
  void operator()(const Boxed<Verbatim>& value) { output += (*value).text; }
  void operator()(const Boxed<std::string>& value) { write_string(*value); }

  void operator()(double value) {
    if (is_standard) {
      append_number(output, value);
    } else if (std::isinf(value)) {
      output += value < 0 ? "-Infinity" : "Infinity";
    } else {
      output += std::isnan(value) ? "NaN" : text("{}", value);
    }
  }

  void operator()(const Boxed<std::vector<Json>>& items) {
    output += '[';
    for (const Json& item : *items) {
      if (output.back() != '[') output += ',';
      write(item);
    }
    output += ']';
  }

  void operator()(const Boxed<std::vector<Member>>& members) {
    output += '{';
    for (const auto& [key, value] : *members) {
      if (std::ranges::count(omitted, key) != 0) continue;
      if (output.back() != '{') output += ',';
      write_string(key);
      output += ':';
      write(value);
    }
    output += '}';
  }

  void write_string(const std::string& characters) {
    output += is_standard ? quote_json(replace_invalid(characters)) : quote_json(characters);
  }

  std::string& output;
  bool is_standard;
  std::span<const std::string_view> omitted = {};
};

std::string Json::dump() const {
  std::string output;
  Writer{output, true}.write(*this);
  return output;
}

std::string Json::serialize(std::span<const std::string_view> omitted) const {
  std::string output;
  Writer{output, false, omitted}.write(*this);
  return output;
}

template <typename T>
Json Json::numbers(const T* first, size_t count) {
  std::string output(1, '[');
  for (size_t index = 0; index < count; ++index) {
    if (index > 0) output += ',';
    append_number(output, first[index]);
  }
  output += ']';
  Json result;
  result.value_ = Boxed(Verbatim{std::move(output)});
  return result;
}

template Json Json::numbers(const float*, size_t);
template Json Json::numbers(const double*, size_t);
template Json Json::numbers(const int64_t*, size_t);
template Json Json::numbers(const uint64_t*, size_t);

std::string quote_json(std::string_view characters) {
  constexpr std::string_view kSpecial = "\"\\\b\f\n\r\t";
  constexpr std::string_view kEscapes = "\"\\bfnrt";
  std::string quoted(1, '"');
  for (const char character : characters) {
    if (const size_t index = kSpecial.find(character); index != std::string_view::npos) {
      quoted += {'\\', kEscapes[index]};
    } else if (static_cast<unsigned char>(character) < ' ') {
      quoted += text("\\u{:04x}", static_cast<int>(character));
    } else {
      quoted += character;
    }
  }
  return quoted += '"';
}

}  // namespace doppio
