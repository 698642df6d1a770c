// Cutting a text where eSpeak NG ends a clause. Its program prints no punctuation, and Piper's voices were
// trained with the marks that its library reports, so the rules are needed here too.
#pragma once

#include <string_view>

namespace doppio::tasks::voice {

// eSpeak NG cuts a longer clause itself, and reads a line of 1000 bytes at most.
constexpr size_t kMostClauseBytes = 700;

struct Clause {
  std::string_view text;  // With its punctuation, and the spaces after that.
  std::string_view mark;  // What follows its phonemes.
  bool ends_sentence;
};

// `text` is valid UTF-8, and not empty. Nor is the clause.
Clause first_clause(std::string_view text);

bool is_letter_or_digit(char32_t code);

}  // namespace doppio::tasks::voice
