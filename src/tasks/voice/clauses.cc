#include "tasks/voice/clauses.h"

#include <utf8proc.h>

#include <algorithm>

#include "formats/utf8.h"

namespace doppio::tasks::voice {
namespace {

struct Punctuation {
  std::u32string_view characters;
  std::string_view mark;
  bool ends_sentence;
  bool needs_space = true;  // Or it is inside a word or a number.
};

// Piper has no mark for the last two rows.
constexpr Punctuation kPunctuation[] = {
    {U".\u06D4\u1362", ".", true},
    {U"?\u037E\u061F\u1367\u2047", "?", true},
    {U"!\u203C", "!", true},
    {U"\u0965\u10FB\u1368\u2029", "", true},
    {U",\u055D\u060C\u1363", ", ", false},
    {U":\u1365\u1366", ": ", false},
    {U";\u0387\u061B\u1364\u2013\u2014", "; ", false},
    {U"\u0589\u0964\u3002\uFF01\uFF0E\uFF1F\uFF61", "", true, false},
    {U"\u00A1\u00BF\u2026\u3001\uFF0C\uFF1A\uFF1B", "", false, false},
};

const Punctuation* punctuation_of(char32_t code) {
  const auto* found = std::ranges::find_if(
      kPunctuation, [&](const Punctuation& row) { return std::ranges::count(row.characters, code) > 0; });
  return found != std::end(kPunctuation) ? found : nullptr;
}

bool is_bracket_or_quote(char32_t code) {
  constexpr std::u32string_view kBrackets = U"()[]{}<>\"'`\u00AB\u00BB\u300A\u300B";
  return std::ranges::count(kBrackets, code) > 0 || (code >= U'\u2014' && code <= U'\u201F');
}

// A space, past the end.
char32_t code_at(std::string_view text, size_t offset) {
  return offset < text.size() ? first_character(text.substr(offset)).code : U' ';
}

template <typename Predicate>
size_t skip_while(std::string_view text, size_t offset, Predicate matches) {
  while (offset < text.size() && matches(code_at(text, offset)))
    offset += first_character(text.substr(offset)).size;
  return offset;
}

bool has_blank_line(std::string_view spaces) { return std::ranges::count(spaces, '\n') > 1; }

// As in "e.g. this" and "the U.S.'s".
bool follows_abbreviation(std::string_view rest) {
  return rest.starts_with("'s") ||
         utf8proc_category(static_cast<int32_t>(code_at(rest, 0))) == UTF8PROC_CATEGORY_LL;
}

}  // namespace

bool is_letter_or_digit(char32_t code) {
  const utf8proc_category_t category = utf8proc_category(static_cast<int32_t>(code));
  return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NO;
}

Clause first_clause(std::string_view text) {
  bool has_words = false;
  size_t last_word = 0;
  for (size_t offset = 0; offset < text.size();) {
    if (offset >= kMostClauseBytes) return {text.substr(0, last_word > 0 ? last_word : offset), " ", false};
    const Character character = first_character(text.substr(offset));
    has_words |= is_letter_or_digit(character.code);
    if (is_space(character.code) && character.code != U'\u2029') {
      last_word = skip_while(text, offset, is_space);
      if (has_blank_line(text.substr(offset, last_word - offset)))
        return {text.substr(0, last_word), "", true};
      offset = last_word;
      continue;
    }
    const Punctuation* kind =
        punctuation_of(text.substr(offset).starts_with("...") ? U'\u2026' : character.code);
    offset += character.size;
    if (kind == nullptr) continue;

    // Of several marks, the first counts.
    const std::string_view near =
        text.substr(0, offset + complete_prefix(text.substr(offset, kMostClauseBytes)));
    offset = skip_while(near, offset, punctuation_of);
    const char32_t next = code_at(text, offset);
    if (kind->needs_space && !is_space(next) && !is_bracket_or_quote(next)) continue;
    const size_t end = skip_while(text, offset, is_space);
    const std::string_view spaces = text.substr(offset, end - offset);
    if (has_blank_line(spaces)) return {text.substr(0, end), "", true};
    const bool ends_line = spaces.find('\n') != std::string_view::npos;
    if (ends_line || (has_words && !(kind->mark == "." && follows_abbreviation(text.substr(end)))))
      return {text.substr(0, end), kind->mark, kind->ends_sentence};
  }
  return {text, "", true};
}

}  // namespace doppio::tasks::voice
