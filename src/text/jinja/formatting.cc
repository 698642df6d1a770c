#include "text/jinja/formatting.h"

#include <cmath>

#include "core/error.h"
#include "formats/utf8.h"
#include "text/jinja/operators.h"
#include "text/jinja/strings.h"

namespace doppio::jinja {
namespace {

using Type = Value::Type;

// How one value is written.
struct Field {
  MarkedText fill = " ";
  char alignment = '\0';  // One of "<>^", or "=" to pad after the sign.
  char sign = '\0';       // What a number that is not negative starts with.
  int64_t width = 0;
  char separator = '\0';  // Of thousands.
  int64_t precision = -1;
  char type = '\0';
};

// Takes the next character if it is one of `choices`; otherwise gives NUL.
char take_any(std::string_view& rest, std::string_view choices) {
  if (rest.empty() || choices.find(rest[0]) == std::string_view::npos) return '\0';
  const char taken = rest[0];
  rest.remove_prefix(1);
  return taken;
}

int64_t take_count(std::string_view& rest) {
  size_t count = 0;
  while (const char digit = take_any(rest, "0123456789")) expect_weight(count = 10 * count + (digit - '0'));
  return static_cast<int64_t>(count);
}

std::string_view take_until(std::string_view& rest, std::string_view ends) {
  const std::string_view taken = rest.substr(0, rest.find_first_of(ends));
  rest.remove_prefix(taken.size());
  return taken;
}

[[noreturn]] void refuse_format(std::string_view pattern) {
  fail(Fault::kUnsupported, "the format \"{:.40}\" is malformed or not supported", pattern);
}

std::string spell_magnitude(const Value& number, const Field& field) {
  constexpr int64_t kMostDigits = 1000;
  const double magnitude = std::abs(number.as_real());
  const int64_t precision = field.precision < 0 ? 6 : field.precision;
  if (precision > kMostDigits) fail(Fault::kLimit, "a precision can be at most {}", kMostDigits);
  if (field.type == 'f') return text("{:.{}f}", magnitude, precision);
  if (field.type == 'e') return text("{:.{}e}", magnitude, precision);
  if (field.type == 'g') return text("{:.{}g}", magnitude, precision);
  if (field.type == '%') return text("{:.{}f}%", 100 * magnitude, precision);
  if (field.precision >= 0) fail(Fault::kUnsupported, "a precision needs one of the types e, f, g and %");
  if (field.type == '\0' && !number.is_whole()) return Value::real(magnitude).to_text().string();

  const auto bits = static_cast<uint64_t>(number.as_integer());
  const uint64_t whole = number.as_integer() < 0 ? 0 - bits : bits;
  if (field.type == 'x') return text("{:x}", whole);
  if (field.type == 'X') return text("{:X}", whole);
  if (field.type == 'o') return text("{:o}", whole);
  return field.type == 'b' ? text("{:b}", whole) : text("{}", whole);
}

MarkedText align(const MarkedText& subject, const Field& field, Side usual) {
  const Side side = field.alignment == '^'    ? Side::kBoth
                    : field.alignment == '<'  ? Side::kRight
                    : field.alignment == '\0' ? usual
                                              : Side::kLeft;
  return pad(subject, field.width, side, field.fill);
}

MarkedText write_field(const Value& value, const Field& field) {
  if (field.type == 's' || (field.type == '\0' && !value.is_number())) {
    const Value end = field.precision < 0 ? Value::none() : Value::integer(field.precision);
    return align(slice(Value::string(value.to_text()), Value::none(), end, Value::none()).as_text(), field,
                 Side::kRight);
  }
  std::string digits = spell_magnitude(value, field);
  for (size_t end = std::min(digits.find_first_of(".e%"), digits.size());
       field.separator != '\0' && end > 3;) {
    digits.insert(end -= 3, 1, field.separator);
  }
  const char sign = std::signbit(value.as_real()) ? '-' : field.sign;
  const std::string prefix(sign != '\0' ? 1 : 0, sign);
  if (field.alignment != '=') return align(prefix + digits, field, Side::kLeft);
  return MarkedText(prefix) + pad(digits, field.width - std::ssize(prefix), Side::kLeft, field.fill);
}

// What follows the colon in braces: [[fill]alignment][sign][0][width][separator][.precision][type].
Field read_brace_field(const MarkedText& pattern, std::string_view rest, bool is_number) {
  constexpr std::string_view kAlignments = "<>^=";
  Field field;
  const size_t first = first_character(rest).size;
  const bool has_fill = first < rest.size() && kAlignments.find(rest[first]) != std::string_view::npos;
  if (has_fill) {
    field.fill = pattern.part(rest.substr(0, first));
    rest.remove_prefix(first);
  }
  field.alignment = take_any(rest, kAlignments);
  field.sign = take_any(rest, "+ ");
  if (take_any(rest, "0") != '\0' && !has_fill) {
    field.fill = "0";
    if (field.alignment == '\0' && is_number) field.alignment = '=';
  }
  field.width = take_count(rest);
  if (field.alignment != '=') field.separator = take_any(rest, ",_");
  if (take_any(rest, ".") != '\0') field.precision = take_count(rest);
  field.type = take_any(rest, field.separator != '\0' ? "defg%" : "sdxXobefg%");
  if (!rest.empty()) refuse_format(pattern.view());
  return field;
}

// What follows "%" and a key: [flags][width][.precision]type.
Field take_percent_field(std::string_view& rest) {
  Field field = {.alignment = '>'};
  while (const char flag = take_any(rest, "-+ 0")) {
    if (flag == '+' || flag == ' ') field.sign = field.sign == '+' ? '+' : flag;
    if (flag == '-' || (flag == '0' && field.alignment == '>')) field.alignment = flag == '-' ? '<' : '=';
  }
  field.width = take_count(rest);
  if (take_any(rest, ".") != '\0') field.precision = take_count(rest);
  field.type = take_any(rest, "srdixXoefg");
  if (field.alignment == '=' && field.type != 's' && field.type != 'r') field.fill = "0";
  return field;
}

// Markup escapes the strings that are put into it.
Value inserted(const Value& value, const Value& pattern) {
  return pattern.is_markup() && !value.is_number() ? escape(value) : value;
}

// Where the next field's value comes from, and how much the fields have read: each may read a whole value,
// and write little of it.
struct FieldCursor {
  size_t next = 0;
  size_t weight = 0;

  const Value& read(const Value& value) {
    expect_weight(weight += value.weight());
    return value;
  }
};

// An argument's number or name, then any ".name" and "[key]".
Value take_argument(std::string_view& rest, const Arguments& arguments, FieldCursor& cursor) {
  const std::string_view name = take_until(rest, ".[!:");
  const std::optional<Value> number = parse_number(name);
  const size_t index = name.empty() ? cursor.next++
                       : number     ? static_cast<size_t>(number->as_integer())
                                    : SIZE_MAX;
  const Value* found = index < arguments.positional.size() ? &arguments.positional[index] : nullptr;
  for (const auto& named : arguments.named) found = named.first == name ? &named.second : found;
  if (found == nullptr) reject("cannot fill the field \"{:.40}\"", name);

  Value value = cursor.read(*found);
  while (const char opening = take_any(rest, ".[")) {
    const std::string key(take_until(rest, opening == '[' ? "]" : ".[!:"));
    take_any(rest, "]");
    value = subscript(cursor.read(value), parse_number(key).value_or(Value::string(key)));
  }
  return value;
}

}  // namespace

Value format_percent(const Value& pattern, const Value& values) {
  const MarkedText& source = pattern.as_text();
  const Values positional = values.is(Type::kTuple) ? values.as_items() : Values{values};
  FieldCursor cursor;
  MarkedText result;
  for (std::string_view rest = source.view();;) {
    append(result, source.part(take_until(rest, "%")));
    if (take_any(rest, "%") == '\0') break;
    if (rest.starts_with('%')) {
      result += source.part(rest.substr(0, 1));
      rest.remove_prefix(1);
      continue;
    }
    const Value* found = nullptr;
    if (take_any(rest, "(") != '\0') {
      found = values.find(Value::string(std::string(take_until(rest, ")"))));
      take_any(rest, ")");
    } else if (cursor.next < positional.size()) {
      found = &positional[cursor.next++];
    }
    if (found == nullptr) reject("the format \"{:.40}\" lacks a value", source.view());

    Field field = take_percent_field(rest);
    if (field.type == '\0') refuse_format(source.view());
    Value value = cursor.read(*found);
    if (field.type == 'r') value = Value::string(value.to_literal());
    if (field.type == 'r') field.type = 's';
    if ((field.type == 'd' || field.type == 'i') && value.is(Type::kFloat)) value = truncate(value.as_real());
    append(result, write_field(inserted(value, pattern), field));
  }
  if (cursor.next < positional.size() && !values.is(Type::kDictionary)) {
    reject("the format \"{:.40}\" has too many values", source.view());
  }
  return Value::string(std::move(result), pattern.is_markup());
}

Value format_braces(const Value& pattern, const Arguments& arguments) {
  const MarkedText& source = pattern.as_text();
  FieldCursor cursor;
  MarkedText result;
  for (std::string_view rest = source.view();;) {
    append(result, source.part(take_until(rest, "{}")));
    if (rest.empty()) break;
    if (rest.starts_with("{{") || rest.starts_with("}}")) {
      result += source.part(rest.substr(0, 1));
      rest.remove_prefix(2);
      continue;
    }
    if (take_any(rest, "{") == '\0') refuse_format(source.view());
    std::string_view inside = take_until(rest, "{}");
    if (take_any(rest, "}") == '\0') refuse_format(source.view());

    Value value = take_argument(inside, arguments, cursor);
    if (inside.starts_with("!r") || inside.starts_with("!s")) {
      value = Value::string(inside[1] == 'r' ? value.to_literal() : value.to_text());
      inside.remove_prefix(2);
    }
    if (!inside.empty() && take_any(inside, ":") == '\0') refuse_format(source.view());
    value = inserted(value, pattern);
    append(result, inside.empty() ? value.to_text()
                                  : write_field(value, read_brace_field(source, inside, value.is_number())));
  }
  return Value::string(std::move(result), pattern.is_markup());
}

}  // namespace doppio::jinja
