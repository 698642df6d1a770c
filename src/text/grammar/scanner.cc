#include "text/grammar/scanner.h"

#include <algorithm>
#include <charconv>

#include "formats/utf8.h"
#include "text/grammar/bounds.h"
#include "text/grammar/characters.h"

namespace doppio::grammar {

Scanner::Scanner(std::string_view source, std::string_view what) : source_(source), what_(what) {
  expect_utf8(source, what);
}

bool Scanner::at_one_of(std::string_view bytes) const {
  return !at_end() && bytes.find(source_[offset_]) != std::string_view::npos;
}

bool Scanner::skip(std::string_view expected) {
  if (!rest().starts_with(expected)) return false;
  offset_ += expected.size();
  return true;
}

void Scanner::expect(std::string_view expected) {
  if (!skip(expected)) refuse(text("expected \"{}\"", expected));
}

std::string_view Scanner::take_while(std::string_view bytes) {
  const std::string_view taken = rest().substr(0, rest().find_first_not_of(bytes));
  offset_ += taken.size();
  return taken;
}

std::string_view Scanner::take_until(std::string_view bytes) {
  const std::string_view taken = rest().substr(0, rest().find_first_of(bytes));
  offset_ += taken.size();
  return taken;
}

char32_t Scanner::take_character() {
  if (at_end()) refuse("it ends too early");
  const Character character = first_character(rest());
  offset_ += character.size;
  return character.code;
}

char32_t Scanner::take_hex(size_t count) {
  const std::string_view digits = count == 0 ? rest() : rest().substr(0, count);
  uint32_t code = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), code, 16);
  const size_t taken = end - digits.data();
  if (error != std::errc() || taken < count || code > kLastCharacter)
    refuse("expected a character's code in hexadecimal");
  offset_ += taken;
  return code;
}

std::optional<uint32_t> Scanner::take_number() {
  const std::string_view digits = take_while("0123456789");
  if (digits.empty()) return std::nullopt;
  uint32_t number = kUnbounded;
  std::from_chars(digits.data(), digits.data() + digits.size(), number);
  if (number > kMaxCount) refuse(text("a number is over {}", kMaxCount), Fault::kLimit);
  return number;
}

std::optional<Counts> Scanner::take_repeat_sign() {
  if (skip("*")) return Counts{0, kUnbounded};
  if (skip("+")) return Counts{1, kUnbounded};
  if (skip("?")) return Counts{0, 1};
  return std::nullopt;
}

std::optional<Counts> Scanner::take_counts(std::string_view spaces) {
  const size_t start = offset_;
  const auto number = [&] {
    take_while(spaces);
    const std::optional<uint32_t> taken = take_number();
    take_while(spaces);
    return taken;
  };
  if (skip("{")) {
    const std::optional<uint32_t> min = number();
    const std::optional<uint32_t> max = skip(",") ? number() : min;
    if ((min || max) && skip("}")) {
      // Python reads "{,5}" as a repetition, and JavaScript as text.
      if (!min) refuse("a repetition needs its least count, as in {0,5}");
      if (max && *max < *min) refuse("a repetition's counts are out of order");
      return Counts{*min, max.value_or(kUnbounded)};
    }
  }
  offset_ = start;
  return std::nullopt;
}

void Scanner::enter_group() {
  if (++depth_ > kMaxNesting) refuse(text("groups are nested over {} deep", kMaxNesting), Fault::kLimit);
}

void Scanner::refuse(std::string_view problem, Fault fault) const {
  const std::string_view before = source_.substr(0, offset_);
  const std::string_view line = before.substr(before.rfind('\n') + 1);
  const auto starts_character = [](char byte) { return (byte & 0xC0) != 0x80; };
  fail(fault, "{}, line {}, column {}: {}", what_, std::ranges::count(before, '\n') + 1,
       std::ranges::count_if(line, starts_character) + 1, problem);
}

}  // namespace doppio::grammar
