#include "text/jinja/letters.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>

#include "formats/utf8.h"

namespace doppio::jinja {
namespace {

constexpr char32_t kDottedCapitalI = 0x130;
constexpr char32_t kCapitalSigma = 0x3A3;

utf8proc_int32_t number_of(char32_t code) { return static_cast<utf8proc_int32_t>(code); }

bool is_between(char32_t code, utf8proc_category_t first, utf8proc_category_t last) {
  const utf8proc_category_t category = utf8proc_category(number_of(code));
  return category >= first && category <= last;
}

bool is_cased(char32_t code) { return is_between(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LT); }
bool is_capital(char32_t code) { return is_between(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LU); }

std::u32string decompose(char32_t code, int options) {
  std::array<utf8proc_int32_t, 18> parts{};  // The longest that Unicode has.
  const utf8proc_ssize_t count = utf8proc_decompose_char(number_of(code), parts.data(), parts.size(),
                                                         static_cast<utf8proc_option_t>(options), nullptr);
  return {parts.begin(), parts.begin() + std::clamp<utf8proc_ssize_t>(count, 0, parts.size())};
}

// A small letter with no capital of its own, such as a ligature, becomes the capitals of what it folds to.
void append_capital(std::string& result, char32_t code, bool is_title) {
  const std::u32string folded = decompose(code, UTF8PROC_CASEFOLD);
  if (folded.size() < 2 || is_capital(code)) {
    return append_character(result, (is_title ? utf8proc_totitle : utf8proc_toupper)(number_of(code)));
  }
  for (const char32_t& part : folded) {
    append_character(result, is_title && &part != folded.data() ? part : utf8proc_toupper(number_of(part)));
  }
}

void append_small(std::string& result, char32_t code, bool ends_word) {
  append_character(result,
                   code == kCapitalSigma && ends_word ? U'\u03C2' : utf8proc_tolower(number_of(code)));
  if (code == kDottedCapitalI) append_character(result, U'\u0307');
}

}  // namespace

// Python adds ASCII's four separators to Unicode's white space.
bool is_blank(char32_t code) { return is_space(code) || (code >= 0x1C && code <= 0x1F); }

bool is_printable(char32_t code) {
  return code == ' ' || is_between(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO);
}

bool is_alphabetic(char32_t code) { return is_between(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO); }
bool is_decimal(char32_t code) { return is_between(code, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_ND); }
bool is_numeric(char32_t code) { return is_between(code, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO); }
bool is_alphanumeric(char32_t code) { return is_alphabetic(code) || is_numeric(code); }

bool is_digit_like(char32_t code) {
  const std::u32string plain = decompose(code, UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT);
  return is_numeric(code) && plain.size() == 1 && is_decimal(plain[0]);
}

MarkedText change_case(const MarkedText& subject, Case wanted) {
  bool follows_letter = false;
  return subject.rewrite([&](char32_t code, std::string_view rest, std::string& result) {
    const bool starts_title =
        wanted == Case::kTitle ? !follows_letter : wanted == Case::kCapitalized && result.empty();
    if (wanted == Case::kFolded) {
      for (const char32_t part : decompose(code, UTF8PROC_CASEFOLD)) append_character(result, part);
    } else if (starts_title || wanted == Case::kUpper || (wanted == Case::kSwapped && !is_capital(code))) {
      append_capital(result, code, starts_title);
    } else {
      append_small(result, code, follows_letter && (rest.empty() || !is_cased(first_character(rest).code)));
    }
    follows_letter = is_cased(code);
  });
}

bool has_case(const MarkedText& subject, Case wanted) {
  return change_case(subject, wanted).view() == subject.view() &&
         change_case(subject, Case::kSwapped).view() != subject.view();
}

}  // namespace doppio::jinja
