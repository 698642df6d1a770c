// Python's kinds of character, and its changes of case.
#pragma once

#include "text/marked_text.h"

namespace doppio::jinja {

bool is_blank(char32_t code);
bool is_printable(char32_t code);
bool is_alphabetic(char32_t code);
bool is_decimal(char32_t code);
bool is_digit_like(char32_t code);  // Superscripts and circled digits too.
bool is_numeric(char32_t code);
bool is_alphanumeric(char32_t code);

enum class Case { kUpper, kLower, kCapitalized, kTitle, kSwapped, kFolded };

MarkedText change_case(const MarkedText& subject, Case wanted);

// Whether it has a letter with a case, and is already as change_case() would leave it.
bool has_case(const MarkedText& subject, Case wanted);

}  // namespace doppio::jinja
