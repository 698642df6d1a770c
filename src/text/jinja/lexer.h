// A template's source as tokens, with white space trimmed as `trim_blocks` and `lstrip_blocks` ask.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace doppio::jinja {

struct Token {
  enum class Kind { kText, kSymbol, kName, kString, kNumber, kEnd };

  Kind kind;
  std::string spelling;  // A string's is its value. The symbols include "{{", "}}", "{%" and "%}".
  int line;
};

// The last token is a kEnd.
std::vector<Token> tokenize(std::string_view source);

}  // namespace doppio::jinja
