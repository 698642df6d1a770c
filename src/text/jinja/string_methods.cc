// The methods of Python's strings.
#include <algorithm>

#include "core/error.h"
#include "formats/utf8.h"
#include "text/jinja/formatting.h"
#include "text/jinja/letters.h"
#include "text/jinja/library.h"
#include "text/jinja/operators.h"
#include "text/jinja/strings.h"

namespace doppio::jinja {
namespace {

using Type = Value::Type;

// Markup's methods give markup, and escape the text that they put into it.
Value like(const Value& subject, MarkedText characters) {
  return Value::string(std::move(characters), subject.is_markup());
}

MarkedText put_into(const Value& subject, const Value& addition) {
  return subject.is_markup() ? escape(addition).as_text() : addition.as_text();
}

Value part_of(const Value& subject, std::string_view inner) {
  return like(subject, subject.as_text().part(inner));
}

int64_t limit_from(const Value& count) { return count.is_absent() ? -1 : count.as_integer(); }

template <Case kCase>
Value with_case(const Value& subject, const Values&) {
  return like(subject, change_case(subject.as_text(), kCase));
}

template <Case kCase>
Value is_in_case(const Value& subject, const Values&) {
  return Value::boolean(has_case(subject.as_text(), kCase));
}

template <bool (*kIsKind)(char32_t), bool kMayBeEmpty = false>
Value is_all(const Value& subject, const Values&) {
  for (std::string_view rest = subject.as_string(); !rest.empty();) {
    const Character character = first_character(rest);
    if (!kIsKind(character.code)) return Value::boolean(false);
    rest.remove_prefix(character.size);
  }
  return Value::boolean(kMayBeEmpty || subject.is_true());
}

bool is_ascii(char32_t code) { return code < 0x80; }
bool is_in_name(char32_t code) { return code == '_' || is_alphabetic(code) || is_decimal(code); }

Value is_identifier(const Value& subject, const Values& bound) {
  return Value::boolean(is_all<is_in_name>(subject, bound).is_true() &&
                        !is_decimal(first_character(subject.as_string()).code));
}

template <Side kSide>
Value stripped(const Value& subject, const Values& bound) {
  if (!bound[0].is_absent()) bound[0].as_string();
  return part_of(subject, strip(subject.as_string(), kSide, bound[0]));
}

template <Side kSide>
Value justified(const Value& subject, const Values& bound) {
  const MarkedText fill = bound[1].is_absent() ? " " : bound[1].as_text();
  const int64_t width = bound[0].as_integer();
  // Within an odd width, center() puts the greater part of an odd margin on the left.
  const int64_t length = count_characters(subject.as_string());
  const bool leans = kSide == Side::kBoth && width > length && width % 2 == 1 && length % 2 == 0;
  return like(subject, pad(leans ? fill + subject.as_text() : subject.as_text(), width, kSide, fill));
}

Value zero_filled(const Value& subject, const Values& bound) {
  const std::string_view whole = subject.as_string();
  const size_t sign = whole.starts_with('-') || whole.starts_with('+') ? 1 : 0;
  const int64_t width = std::max<int64_t>(bound[0].as_integer(), 0) - static_cast<int64_t>(sign);
  return like(subject, subject.as_text().part(whole.substr(0, sign)) +
                           pad(subject.as_text().part(whole.substr(sign)), width, Side::kLeft, "0"));
}

Value with_tabs_expanded(const Value& subject, const Values& bound) {
  const int64_t size = bound[0].is_absent() ? 8 : std::max<int64_t>(bound[0].as_integer(), 0);
  int64_t column = 0;
  return like(subject, subject.as_text().rewrite([&](char32_t code, std::string_view, std::string& result) {
    if (code == '\t') {
      const int64_t spaces = size == 0 ? 0 : size - column % size;
      expect_weight(result.size() + spaces);
      result.append(spaces, ' ');
      column += spaces;
    } else {
      append_character(result, code);
      column = code == '\n' || code == '\r' ? 0 : column + 1;
    }
  }));
}

template <Side kFrom>
Value split_parts(const Value& subject, const Values& bound) {
  return Value::list(split(subject.as_text(), bound[0], limit_from(bound[1]), kFrom));
}

Value lines_of(const Value& subject, const Values& bound) {
  return Value::list(split_lines(subject.as_text(), bound[0].is_true()));
}

template <Side kFrom>
Value partitioned(const Value& subject, const Values& bound) {
  const std::string_view whole = subject.as_string();
  if (bound[0].as_string().empty()) reject("the separator is empty");
  const size_t found = jinja::search(whole, bound[0].as_string(), kFrom);
  const size_t size = found == std::string::npos ? 0 : bound[0].as_string().size();
  const size_t begin = size != 0 ? found : kFrom == Side::kLeft ? whole.size() : 0;
  return Value::list({part_of(subject, whole.substr(0, begin)), part_of(subject, whole.substr(begin, size)),
                      part_of(subject, whole.substr(begin + size))},
                     Type::kTuple);
}

template <Side kSide>
bool has_affix(std::string_view subject, const Value& affix) {
  return kSide == Side::kLeft ? subject.starts_with(affix.as_string()) : subject.ends_with(affix.as_string());
}

template <Side kSide>
Value without_affix(const Value& subject, const Values& bound) {
  const std::string_view whole = subject.as_string();
  const size_t size = has_affix<kSide>(whole, bound[0]) ? bound[0].as_string().size() : 0;
  return part_of(subject, whole.substr(kSide == Side::kLeft ? size : 0, whole.size() - size));
}

// What a search looks at, given the bounds that follow its first argument.
Value searched_part(const Value& subject, const Values& bound) {
  if (bound[1].is_absent() && bound[2].is_absent()) return subject;
  const auto or_none = [](const Value& limit) { return limit.is_absent() ? Value::none() : limit; };
  return slice(subject, or_none(bound[1]), or_none(bound[2]), Value::none());
}

template <Side kSide>
Value has_any_affix(const Value& subject, const Values& bound) {
  const Value searched = searched_part(subject, bound);
  const Values affixes = bound[0].is(Type::kTuple) ? bound[0].as_items() : Values{bound[0]};
  return Value::boolean(std::ranges::any_of(
      affixes, [&](const Value& affix) { return has_affix<kSide>(searched.as_string(), affix); }));
}

template <Side kFrom, bool kIsRequired>
Value position_in(const Value& subject, const Values& bound) {
  const Value searched = searched_part(subject, bound);
  const size_t found = jinja::search(searched.as_string(), bound[0].as_string(), kFrom);
  if (found == std::string::npos) {
    if (kIsRequired) reject("\"{:.40}\" is not in the string", bound[0].as_string());
    return Value::integer(-1);
  }
  const Value end = bound[1].is_absent() ? Value::integer(0) : bound[1];
  const Value skipped = slice(subject, Value::none(), end, Value::none());
  return Value::integer(count_characters(skipped.as_string()) +
                        count_characters(searched.as_text().view().substr(0, found)));
}

Value occurrences(const Value& subject, const Values& bound) {
  const Value searched = searched_part(subject, bound);
  const std::string_view part = bound[0].as_string();
  std::string_view rest = searched.as_string();
  if (part.empty()) return Value::integer(count_characters(rest) + 1);
  int64_t count = 0;
  for (size_t found = 0; (found = search(rest, part)) != std::string::npos; ++count) {
    rest.remove_prefix(found + part.size());
  }
  return Value::integer(count);
}

Value replaced(const Value& subject, const Values& bound) {
  return like(subject, replace(subject.as_text(), bound[0].as_string(), put_into(subject, bound[1]),
                               limit_from(bound[2])));
}

Value joined(const Value& subject, const Values& bound) {
  Values parts = bound[0].elements();
  for (Value& part : parts) part = subject.is_markup() ? escape(part) : part;
  return like(subject, join(subject.as_text(), parts));
}

Value formatted_from(const Value& subject, const Values& bound) {
  Arguments arguments;
  for (const auto& [key, value] : bound[0].as_entries()) arguments.named.emplace_back(key.as_string(), value);
  return format_braces(subject, arguments);
}

}  // namespace

std::span<const Builtin> string_methods() {
  static const std::vector<std::string_view> kSearch = {"sub", "start", "end"};
  static const Builtin kMethods[] = {
      {"capitalize", {}, with_case<Case::kCapitalized>},
      {"casefold", {}, with_case<Case::kFolded>},
      {"center", {"width", "fillchar"}, justified<Side::kBoth>},
      {"count", kSearch, occurrences},
      {"endswith", kSearch, has_any_affix<Side::kRight>},
      {"expandtabs", {"tabsize"}, with_tabs_expanded},
      {"find", kSearch, position_in<Side::kLeft, false>},
      {"format_map", {"mapping"}, formatted_from},
      {"index", kSearch, position_in<Side::kLeft, true>},
      {"isalnum", {}, is_all<is_alphanumeric>},
      {"isalpha", {}, is_all<is_alphabetic>},
      {"isascii", {}, is_all<is_ascii, true>},
      {"isdecimal", {}, is_all<is_decimal>},
      {"isdigit", {}, is_all<is_digit_like>},
      {"isidentifier", {}, is_identifier},
      {"islower", {}, is_in_case<Case::kLower>},
      {"isnumeric", {}, is_all<is_numeric>},
      {"isprintable", {}, is_all<is_printable, true>},
      {"isspace", {}, is_all<is_blank>},
      {"istitle", {}, is_in_case<Case::kTitle>},
      {"isupper", {}, is_in_case<Case::kUpper>},
      {"join", {"iterable"}, joined},
      {"ljust", {"width", "fillchar"}, justified<Side::kRight>},
      {"lower", {}, with_case<Case::kLower>},
      {"lstrip", {"chars"}, stripped<Side::kLeft>},
      {"partition", {"sep"}, partitioned<Side::kLeft>},
      {"removeprefix", {"prefix"}, without_affix<Side::kLeft>},
      {"removesuffix", {"suffix"}, without_affix<Side::kRight>},
      {"replace", {"old", "new", "count"}, replaced},
      {"rfind", kSearch, position_in<Side::kRight, false>},
      {"rindex", kSearch, position_in<Side::kRight, true>},
      {"rjust", {"width", "fillchar"}, justified<Side::kLeft>},
      {"rpartition", {"sep"}, partitioned<Side::kRight>},
      {"rsplit", {"sep", "maxsplit"}, split_parts<Side::kRight>},
      {"rstrip", {"chars"}, stripped<Side::kRight>},
      {"split", {"sep", "maxsplit"}, split_parts<Side::kLeft>},
      {"splitlines", {"keepends"}, lines_of},
      {"startswith", kSearch, has_any_affix<Side::kLeft>},
      {"strip", {"chars"}, stripped<Side::kBoth>},
      {"swapcase", {}, with_case<Case::kSwapped>},
      {"title", {}, with_case<Case::kTitle>},
      {"upper", {}, with_case<Case::kUpper>},
      {"zfill", {"width"}, zero_filled},
  };
  return kMethods;
}

}  // namespace doppio::jinja
