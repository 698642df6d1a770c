#include "text/jinja/strings.h"

#include <algorithm>
#include <charconv>
#include <cstring>

#include "core/error.h"
#include "formats/utf8.h"
#include "text/jinja/letters.h"

namespace doppio::jinja {
namespace {

constexpr size_t kNotFound = std::string_view::npos;

using Views = std::vector<std::string_view>;

void add_part(Views& parts, std::string_view part) {
  expect_weight(parts.size() * sizeof(Value));
  parts.push_back(part);
}

Values strings_of(const MarkedText& subject, const Views& parts) {
  Values strings;
  for (const std::string_view part : parts) strings.push_back(Value::string(subject.part(part)));
  return strings;
}

std::string reversed_bytes(std::string_view subject) { return {subject.rbegin(), subject.rend()}; }

Views split_at_blanks(std::string_view rest, int64_t limit, Side from) {
  const bool is_forward = from == Side::kLeft;
  Views parts;
  while (!(rest = strip(rest, from)).empty()) {
    size_t size = std::ssize(parts) == limit ? rest.size() : 0;
    while (size < rest.size()) {
      const Character next = is_forward ? first_character(rest.substr(size))
                                        : last_character(rest.substr(0, rest.size() - size));
      if (is_blank(next.code)) break;
      size += next.size;
    }
    add_part(parts, rest.substr(is_forward ? 0 : rest.size() - size, size));
    rest = rest.substr(is_forward ? size : 0, rest.size() - size);
  }
  return parts;
}

Views split_at(std::string_view subject, std::string_view separator, int64_t limit, Side from) {
  if (separator.empty()) reject("the separator is empty");
  Views parts;
  if (from == Side::kRight) {
    const std::string backwards = reversed_bytes(subject);
    for (const std::string_view part : split_at(backwards, reversed_bytes(separator), limit, Side::kLeft)) {
      parts.push_back(
          subject.substr(subject.size() - (part.data() - backwards.data()) - part.size(), part.size()));
    }
    return parts;
  }
  for (size_t found = 0; std::ssize(parts) != limit && (found = search(subject, separator)) != kNotFound;) {
    add_part(parts, subject.substr(0, found));
    subject.remove_prefix(found + separator.size());
  }
  add_part(parts, subject);
  return parts;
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

size_t search(std::string_view subject, std::string_view part, Side from) {
  if (from == Side::kRight) {
    const size_t found = search(reversed_bytes(subject), reversed_bytes(part));
    return found == kNotFound ? kNotFound : subject.size() - found - part.size();
  }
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

Values split(const MarkedText& subject, const Value& separator, int64_t limit, Side from) {
  Views parts = separator.is_absent() ? split_at_blanks(subject.view(), limit, from)
                                      : split_at(subject.view(), separator.as_string(), limit, from);
  if (from == Side::kRight) std::reverse(parts.begin(), parts.end());
  return strings_of(subject, parts);
}

MarkedText replace(const MarkedText& subject, std::string_view old_part, const MarkedText& new_part,
                   int64_t limit) {
  MarkedText result;
  std::string_view rest = subject.view();
  for (size_t found = 0; limit != 0 && (found = search(rest, old_part)) != kNotFound;) {
    append(result, subject.part(rest.substr(0, found)) + new_part);
    rest.remove_prefix(found + old_part.size());
    if (limit > 0) --limit;
    if (!old_part.empty()) continue;

    // The empty string is found before each character, and at the end.
    if (rest.empty()) break;
    const size_t size = first_character(rest).size;
    result += subject.part(rest.substr(0, size));
    rest.remove_prefix(size);
  }
  return result + subject.part(rest);
}

Values split_lines(const MarkedText& subject, bool keeps_ends) {
  constexpr std::u32string_view kEnds = U"\n\r\v\f\x1C\x1D\x1E\x85\u2028\u2029";
  Views lines;
  std::string_view rest = subject.view();
  for (size_t size = 0; !rest.empty();) {
    const Character next = size < rest.size() ? first_character(rest.substr(size)) : Character{'\n', 0, true};
    if (kEnds.find(next.code) == kNotFound) {
      size += next.size;
      continue;
    }
    const size_t end = size + (rest.substr(size).starts_with("\r\n") ? 2 : next.size);
    add_part(lines, rest.substr(0, keeps_ends ? end : size));
    rest.remove_prefix(end);
    size = 0;
  }
  return strings_of(subject, lines);
}

MarkedText join(const MarkedText& separator, const Values& parts) {
  MarkedText result;
  for (const Value& part : parts) {
    if (&part != parts.data()) append(result, separator);
    append(result, part.as_text());
  }
  return result;
}

// By doubling, so that the work is that of copying the result.
MarkedText repeat(const MarkedText& subject, int64_t times) {
  if (times <= 0 || subject.size() == 0) return {};
  expect_weight(std::min<size_t>(times, kMaxWeight + 1) * subject.size());
  const MarkedText half = repeat(subject, times / 2);
  return half + half + (times % 2 == 1 ? subject : MarkedText());
}

MarkedText pad(const MarkedText& subject, int64_t width, Side side, const MarkedText& fill) {
  if (count_characters(fill.view()) != 1) reject("the fill must be one character");
  const int64_t margin = std::max<int64_t>(width, 0) - count_characters(subject.view());
  const int64_t left = side == Side::kBoth ? margin / 2 : side == Side::kLeft ? margin : 0;
  return repeat(fill, left) + subject + repeat(fill, margin - left);
}

Value escape(const Value& value) {
  if (value.is_markup()) return value;
  constexpr std::u32string_view kSpecial = U"&<>\"'";
  constexpr const char* kEntities[] = {"&amp;", "&lt;", "&gt;", "&#34;", "&#39;"};
  const auto write = [&](char32_t code, std::string_view, std::string& result) {
    const size_t index = kSpecial.find(code);
    if (index == kNotFound) return append_character(result, code);
    result += kEntities[index];
  };
  return Value::string(value.to_text().rewrite(write), true);
}

}  // namespace doppio::jinja
