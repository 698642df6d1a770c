#include "text/chat/alphabet.h"

#include "text/marked_text.h"

namespace doppio::chat {
namespace {

void append_bytes(Symbols& symbols, std::string_view bytes) {
  for (const char byte : bytes) symbols += static_cast<unsigned char>(byte);
}

}  // namespace

Symbols Alphabet::spell(std::string_view literal) const {
  Symbols symbols;
  for (const int32_t token : tokenizer.encode_chat(std::string(literal), controls)) {
    const size_t place = controls[token] ? literal.find(tokenizer.spelling(token)) : literal.npos;
    if (place == literal.npos) continue;
    append_bytes(symbols, literal.substr(0, place));
    symbols += symbol_of(token);
    literal.remove_prefix(place + tokenizer.spelling(token).size());
  }
  append_bytes(symbols, literal);
  return symbols;
}

bool Alphabet::is_control(int32_t token) const { return tokenizer.piece(token).empty() || controls[token]; }

Symbols Alphabet::symbols_of(int32_t token) const {
  Symbols symbols;
  if (is_control(token)) {
    symbols += symbol_of(token);
  } else {
    append_bytes(symbols, tokenizer.piece(token));
  }
  return symbols;
}

std::string Alphabet::bytes_of(SymbolView symbols) const {
  std::string bytes;
  for (const char32_t symbol : symbols) {
    if (symbol < kFirstToken) {
      bytes += static_cast<char>(symbol);
    } else {
      bytes += tokenizer.piece(token_of(symbol));
    }
  }
  return bytes;
}

void Alphabet::allow_prefixes(SymbolView symbols, std::vector<uint32_t>& mask) const {
  const auto allow = [&](int32_t token) { mask[token / 32] |= 1U << token % 32; };
  size_t length = 0;
  while (length < symbols.size() && symbols[length] < kFirstToken) ++length;
  if (length == 0) return allow(token_of(symbols[0]));

  const std::string bytes = bytes_of(symbols.substr(0, length));
  for (int32_t token = 0; token < tokenizer.size(); ++token) {
    if (bytes.starts_with(tokenizer.piece(token)) && !is_control(token)) allow(token);
  }
}

}  // namespace doppio::chat
