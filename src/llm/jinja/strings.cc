#include "llm/jinja/strings.h"

#include <utf8proc.h>

#include <algorithm>
#include <charconv>
#include <cstring>

#include "core/error.h"
#include "formats/utf8.h"

namespace doppio::llm::jinja {
namespace {

constexpr size_t kNotFound = std::string_view::npos;

// Python adds ASCII's four separators to Unicode's white space.
bool is_blank(char32_t code) { return is_space(code) || (code >= 0x1C && code <= 0x1F); }

int64_t limit_from(const Value& count) {
  return count.is_absent() || count.as_integer() < 0 ? INT64_MAX : count.as_integer();
}

void add_part(Values& parts, std::string_view part) {
  expect_weight(parts.size() * sizeof(Value));
  parts.push_back(Value::string(std::string(part)));
}

Value split_at_blanks(std::string_view rest, int64_t limit) {
  Values parts;
  while (!(rest = strip(rest, Side::kLeft)).empty()) {
    size_t size = std::ssize(parts) == limit ? rest.size() : 0;
    while (size < rest.size()) {
      const Character character = first_character(rest.substr(size));
      if (is_blank(character.code)) break;
      size += character.size;
    }
    add_part(parts, rest.substr(0, size));
    rest.remove_prefix(size);
  }
  return Value::list(std::move(parts));
}

Value split(std::string_view rest, const Value& separator, int64_t limit) {
  if (separator.is_absent()) return split_at_blanks(rest, limit);
  if (separator.as_string().empty()) reject("the separator is empty");
  Values parts;
  for (size_t found = 0;
       std::ssize(parts) < limit && (found = search(rest, separator.as_string())) != kNotFound;) {
    add_part(parts, rest.substr(0, found));
    rest.remove_prefix(found + separator.as_string().size());
  }
  add_part(parts, rest);
  return Value::list(std::move(parts));
}

std::string replace(std::string_view rest, std::string_view old_part, std::string_view new_part,
                    int64_t limit) {
  std::string result;
  for (size_t found = 0; limit > 0 && (found = search(rest, old_part)) != kNotFound; --limit) {
    result.append(rest.substr(0, found)).append(new_part);
    expect_weight(result.size());
    rest.remove_prefix(found + old_part.size());
    if (!old_part.empty()) continue;

    // The empty string is found before each character, and at the end.
    if (rest.empty()) break;
    const size_t size = first_character(rest).size;
    result += rest.substr(0, size);
    rest.remove_prefix(size);
  }
  return result.append(rest);
}

// `name` is "upper", "lower", "capitalize" or "title".
std::string change_case(std::string_view rest, std::string_view name) {
  std::string result;
  for (bool wants_capital = name != "lower"; !rest.empty();) {
    const Character character = first_character(rest);
    const auto code = static_cast<utf8proc_int32_t>(character.code);
    if (wants_capital && character.code == U'\u00DF') {
      result += name == "upper" ? "SS" : "Ss";
    } else {
      append_character(result, wants_capital ? utf8proc_toupper(code) : utf8proc_tolower(code));
    }
    const bool has_case = utf8proc_toupper(code) != utf8proc_tolower(code);
    wants_capital = name == "upper" || (name == "title" && !has_case);
    rest.remove_prefix(character.size);
  }
  return result;
}

bool has_affix(std::string_view subject, const Value& affixes, bool is_prefix) {
  const Values candidates = affixes.is(Value::Type::kTuple) ? affixes.as_items() : Values{affixes};
  return std::ranges::any_of(candidates, [&](const Value& affix) {
    return is_prefix ? subject.starts_with(affix.as_string()) : subject.ends_with(affix.as_string());
  });
}

// Only bare fields are filled: "{}", "{0}" and "{name}".
std::string format(std::string_view rest, const Arguments& arguments) {
  std::string result;
  size_t next = 0;
  for (size_t brace = 0; (brace = rest.find_first_of("{}")) != kNotFound;) {
    result += rest.substr(0, brace);
    rest.remove_prefix(brace);
    if (rest.starts_with("{{") || rest.starts_with("}}")) {
      result += rest[0];
      rest.remove_prefix(2);
      continue;
    }
    const size_t end = rest.find('}');
    if (end == 0 || end == kNotFound) reject("a brace of the format has no partner");
    const std::string_view field = rest.substr(1, end - 1);
    const std::optional<Value> number = parse_number(field);
    const size_t index = field.empty() ? next++
                         : number      ? static_cast<size_t>(number->as_integer())
                                       : kNotFound;

    const Value* value = index < arguments.positional.size() ? &arguments.positional[index] : nullptr;
    for (const auto& named : arguments.named) value = named.first == field ? &named.second : value;
    if (value == nullptr) fail(Fault::kUnsupported, "cannot fill the field \"{:.40}\"", field);
    result += value->to_text();
    expect_weight(result.size());
    rest.remove_prefix(end + 1);
  }
  return result.append(rest);
}

std::string join(const std::string& separator, const Values& parts) {
  std::string result;
  for (const Value& part : parts) {
    if (&part != parts.data()) result += separator;
    result += part.as_string();
    expect_weight(result.size());
  }
  return result;
}

}  // namespace

std::string_view strip(std::string_view subject, Side side, const Value& characters) {
  std::u32string codes;
  for (const Value& character : characters.is_absent() ? Values() : characters.elements()) {
    codes += first_character(character.as_string()).code;
  }
  std::ranges::sort(codes);
  const auto size_to_strip = [&](Character character) {
    const bool goes =
        characters.is_absent() ? is_blank(character.code) : std::ranges::binary_search(codes, character.code);
    return goes ? character.size : 0;
  };

  for (size_t size = 1; side != Side::kRight && size > 0 && !subject.empty();) {
    size = size_to_strip(first_character(subject));
    subject.remove_prefix(size);
  }
  for (size_t size = 1; side != Side::kLeft && size > 0 && !subject.empty();) {
    size = size_to_strip(last_character(subject));
    subject.remove_suffix(size);
  }
  return subject;
}

size_t search(std::string_view subject, std::string_view part) {
  if (part.size() <= 1) return subject.find(part);
  const void* found = memmem(subject.data(), subject.size(), part.data(), part.size());
  return found == nullptr ? kNotFound : static_cast<const char*>(found) - subject.data();
}

int64_t count_characters(std::string_view subject) {
  return std::ranges::count_if(subject, [](char byte) { return (byte & 0xC0) != 0x80; });
}

std::optional<Value> parse_number(std::string_view digits) {
  const auto read = [&](auto& number) {
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
    return error == std::errc() && end == digits.data() + digits.size();
  };
  if (int64_t whole = 0; read(whole)) return Value::integer(whole);
  if (digits.find_first_of(".eE") == kNotFound) return std::nullopt;
  if (double real = 0; read(real)) return Value::real(real);
  return std::nullopt;
}

std::optional<Value> call_string_method(const std::string& subject, std::string_view name,
                                        const Arguments& arguments) {
  if (name == "strip" || name == "lstrip" || name == "rstrip") {
    const Side side = name[0] == 'l' ? Side::kLeft : name[0] == 'r' ? Side::kRight : Side::kBoth;
    const Value characters = arguments.bind({"chars"})[0];
    if (!characters.is_absent()) characters.as_string();
    return Value::string(std::string(strip(subject, side, characters)));
  }
  if (name == "startswith" || name == "endswith") {
    return Value::boolean(has_affix(subject, arguments.bind({"affix"})[0], name == "startswith"));
  }
  if (name == "upper" || name == "lower" || name == "capitalize" || name == "title") {
    arguments.bind({});
    return Value::string(change_case(subject, name));
  }
  if (name == "split") {
    const Values bound = arguments.bind({"sep", "maxsplit"});
    return split(subject, bound[0], limit_from(bound[1]));
  }
  if (name == "replace") {
    const Values bound = arguments.bind({"old", "new", "count"});
    return Value::string(replace(subject, bound[0].as_string(), bound[1].as_string(), limit_from(bound[2])));
  }
  if (name == "find") {
    const size_t found = search(subject, arguments.bind({"sub"})[0].as_string());
    return Value::integer(found == kNotFound ? -1 : count_characters({subject.data(), found}));
  }
  if (name == "join") return Value::string(join(subject, arguments.bind({"iterable"})[0].elements()));
  if (name == "format") return Value::string(format(subject, arguments));
  return std::nullopt;
}

}  // namespace doppio::llm::jinja
