// A reply as symbols: bytes, and control tokens. So a marker that is a token differs from a text that spells
// it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/tokenizer.h"

namespace doppio::chat {

using Symbols = std::u32string;
using SymbolView = std::u32string_view;

// A symbol is a byte, or this plus a token.
constexpr char32_t kFirstToken = 256;

inline char32_t symbol_of(int32_t token) { return kFirstToken + token; }
inline int32_t token_of(char32_t symbol) { return static_cast<int32_t>(symbol - kFirstToken); }

struct Alphabet {
  // Of a format's own text, in which control tokens count.
  Symbols spell(std::string_view literal) const;

  Symbols symbols_of(int32_t token) const;

  // The text to show, in which most control tokens leave nothing.
  std::string bytes_of(SymbolView symbols) const;

  // Sets the bit of each token that `symbols` start with.
  void allow_prefixes(SymbolView symbols, std::vector<uint32_t>& mask) const;

  bool is_control(int32_t token) const;

  tokenizers::Tokenizer tokenizer;
  std::vector<bool> controls;
};

}  // namespace doppio::chat
