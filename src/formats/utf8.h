// UTF-8, as Unicode defines it: no overlong forms, no surrogates, nothing past U+10FFFF.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace doppio {

// The length of `text` without a last character that more bytes could still complete.
size_t complete_prefix(std::string_view text);

// Replaces each longest start of a character that is not completed, and each stray byte, with U+FFFD.
std::string replace_invalid(std::string_view text);

// Rejects invalid text, naming it `what` and giving the offset.
void expect_utf8(std::string_view text, std::string_view what);

// A text file's contents without their byte order mark. Fails, giving the offset, unless they are UTF-8. A
// NUL in the first two bytes counts as invalid: that is how UTF-16 without a mark starts.
std::string_view text_of_file(std::string_view contents);

struct Character {
  char32_t code;  // U+FFFD if it is not valid.
  size_t size;    // In bytes; at least 1.
  bool is_valid;
};

// The first character of `text`, which must not be empty.
Character first_character(std::string_view text);

// The last character of `text`, which must be valid and not empty.
Character last_character(std::string_view text);

void append_character(std::string& text, char32_t code);

// Unicode's White_Space property.
bool is_space(char32_t code);

}  // namespace doppio
