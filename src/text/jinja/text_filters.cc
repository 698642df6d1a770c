// The filters that work on a string, or convert a value.
#include <charconv>
#include <cmath>

#include "core/error.h"
#include "formats/utf8.h"
#include "text/jinja/letters.h"
#include "text/jinja/library.h"
#include "text/jinja/operators.h"
#include "text/jinja/strings.h"

namespace doppio::jinja {
namespace {

using Type = Value::Type;

Value to_string(const Value& operand, const Values& = {}) {
  return operand.is(Type::kString) ? operand : Value::string(operand.to_text());
}

Value call_on_string(const Value& operand, std::string_view method, Values arguments = {}) {
  return find_method(to_string(operand), method).as_function()({std::move(arguments)});
}

int64_t integer_or(const Value& given, int64_t fallback) {
  return given.is_absent() ? fallback : given.as_integer();
}

Value indented(const Value& operand, const Values& bound) {
  const MarkedText margin =
      bound[0].is(Type::kString) ? bound[0].as_text() : repeat(" ", integer_or(bound[0], 4));
  const Values lines = split_lines(operand.as_text() + "\n", false);
  MarkedText result;
  for (const Value& line : lines) {
    const bool is_first = &line == lines.data();
    if (!is_first) result += "\n";
    if (is_first ? bound[1].is_true() : line.is_true() || bound[2].is_true()) append(result, margin);
    append(result, line.as_text());
  }
  return Value::string(std::move(result), operand.is_markup());
}

// Unlike the method, the filter starts a word only after white space, a hyphen or a bracket.
Value in_title_case(const Value& operand, const Values&) {
  MarkedText result;
  bool starts_word = true;
  for (const Value& character : to_string(operand).elements()) {
    result += change_case(character.as_text(), starts_word ? Case::kUpper : Case::kLower);
    const char32_t code = first_character(character.as_string()).code;
    starts_word = is_blank(code) || std::u32string_view(U"-({[<").find(code) != std::u32string_view::npos;
  }
  return Value::string(std::move(result));
}

Value shortened(const Value& operand, const Values& bound) {
  const int64_t length = integer_or(bound[0], 255);
  const MarkedText end = bound[2].is_absent() ? "..." : bound[2].as_text();
  const int64_t end_length = count_characters(end.view());
  const int64_t leeway = integer_or(bound[3], 5);
  if (length < end_length || leeway < 0)
    reject("the length is shorter than the end, or the leeway is negative");
  if (count_characters(operand.as_string()) - leeway <= length) return operand;

  const Value kept = slice(operand, Value::none(), Value::integer(length - end_length), Value::none());
  const Value words =
      bound[1].is_true() ? kept : split(kept.as_text(), Value::string(" "), 1, Side::kRight)[0];
  return Value::string(words.as_text() + end);
}

Value word_count(const Value& operand, const Values&) {
  int64_t count = 0;
  bool is_in_word = false;
  for (const Value& character : to_string(operand).elements()) {
    const char32_t code = first_character(character.as_string()).code;
    const bool was_in_word = std::exchange(is_in_word, code == '_' || is_alphanumeric(code));
    count += is_in_word && !was_in_word ? 1 : 0;
  }
  return Value::integer(count);
}

// A string's digits as std::from_chars takes them: with no white space, plus sign or underscores.
std::string plain_digits(const Value& operand) {
  std::string digits(strip(operand.as_string(), Side::kBoth));
  if (digits.starts_with('_') || digits.ends_with('_') || digits.starts_with("+-")) return {};
  std::erase(digits, '_');
  return digits.substr(digits.starts_with('+') ? 1 : 0);
}

Value to_float(const Value& operand, const Values& bound) {
  if (operand.is(Type::kUndefined)) operand.fail_expecting("a number");
  if (operand.is_number()) return Value::real(operand.as_real());
  const std::string digits = operand.is(Type::kString) ? plain_digits(operand) : "";
  double number = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
  if (error == std::errc() && end == digits.data() + digits.size() && std::isfinite(number))
    return Value::real(number);
  return bound[0].is(Type::kUndefined) ? Value::real(0) : bound[0];
}

Value to_integer(const Value& operand, const Values& bound) {
  if (operand.is_whole()) return Value::integer(operand.as_integer());
  const int64_t base = integer_or(bound[1], 10);
  if (operand.is(Type::kString) && base >= 2 && base <= 36) {
    std::string digits = plain_digits(operand);
    if (digits.starts_with(base == 16 ? "0x" : base == 8 ? "0o" : base == 2 ? "0b" : " ")) digits.erase(0, 2);
    int64_t number = 0;
    const auto [end, error] =
        std::from_chars(digits.data(), digits.data() + digits.size(), number, static_cast<int>(base));
    if (error == std::errc() && end == digits.data() + digits.size()) return Value::integer(number);
  }
  const Value real = to_float(operand, {Value::none()});
  if (real.is_number()) return truncate(real.as_real());
  return bound[0].is(Type::kUndefined) ? Value::integer(0) : bound[0];
}

Value rounded(const Value& operand, const Values& bound) {
  constexpr int64_t kMostDigits = 300;
  const int64_t digits = std::clamp(integer_or(bound[0], 0), -kMostDigits, kMostDigits);
  const std::string method = bound[1].is_absent() ? "common" : bound[1].as_string();
  const double number = operand.as_real();
  const double scale = std::pow(10.0, static_cast<double>(digits));
  if (method == "ceil" || method == "floor") {
    const Value whole = truncate(method == "ceil" ? std::ceil(number * scale) : std::floor(number * scale));
    return Value::real(whole.as_real() / scale);
  }
  if (method != "common") reject("the method must be common, ceil or floor");
  // Python rounds the exact decimal value, as printing does.
  if (digits >= 0 && operand.is_whole()) return operand;
  if (digits >= 0) return to_float(Value::string(text("{:.{}f}", number, digits)), {Value()});
  const double unit = std::pow(10.0, static_cast<double>(-digits));
  const double result = std::nearbyint(number / unit) * unit;
  return operand.is_whole() ? truncate(result) : Value::real(result);
}

}  // namespace

std::span<const Builtin> text_filters() {
  using Bound = const Values&;
  static const Builtin kFilters[] = {
      {"abs",
       {},
       [](const Value& x, Bound) { return combine("*", x, Value::integer(x.as_real() < 0 ? -1 : 1)); }},
      {"capitalize", {}, [](const Value& x, Bound) { return call_on_string(x, "capitalize"); }},
      {"center",
       {"width"},
       [](const Value& x, Bound bound) {
         return call_on_string(x, "center", {Value::integer(integer_or(bound[0], 80))});
       }},
      {"e", {}, [](const Value& x, Bound) { return escape(x); }},
      {"escape", {}, [](const Value& x, Bound) { return escape(x); }},
      {"float", {"default"}, to_float},
      {"forceescape", {}, [](const Value& x, Bound) { return escape(Value::string(x.to_text())); }},
      {"indent", {"width", "first", "blank"}, indented},
      {"int", {"default", "base"}, to_integer},
      {"lower", {}, [](const Value& x, Bound) { return call_on_string(x, "lower"); }},
      {"replace",
       {"old", "new", "count"},
       [](const Value& x, Bound bound) {
         return Value::string(
             replace(x.to_text(), bound[0].to_text().view(), bound[1].to_text(), integer_or(bound[2], -1)));
       }},
      {"round", {"precision", "method"}, rounded},
      {"safe", {}, [](const Value& x, Bound) { return Value::string(x.to_text(), true); }},
      {"string", {}, to_string},
      {"title", {}, in_title_case},
      {"tojson", {"ensure_ascii", "indent", "separators", "sort_keys"}, to_json},
      {"trim", {"chars"}, [](const Value& x, Bound bound) { return call_on_string(x, "strip", bound); }},
      {"truncate", {"length", "killwords", "end", "leeway"}, shortened},
      {"upper", {}, [](const Value& x, Bound) { return call_on_string(x, "upper"); }},
      {"wordcount", {}, word_count},
  };
  return kFilters;
}

}  // namespace doppio::jinja
