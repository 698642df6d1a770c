// A small vocabulary for the tests and the fuzzers of grammars. A byte's token has the byte's number.
#pragma once

#include "core/error.h"
#include "formats/gguf/metadata.h"
#include "text/grammar/vocabulary.h"
#include "text/tokenizer/keys.h"

namespace doppio::grammar {

enum TestToken : int32_t { kEnd = 256, kControl, kAdded, kFirstWord };

// It is SentencePiece's kind, so a reply drops its first space.
inline Vocabulary test_vocabulary() {
  using tokenizers::TokenType;
  std::vector<std::string> tokens;
  Integers types;
  const auto add = [&](std::string spelling, TokenType type) {
    tokens.push_back(std::move(spelling));
    types.push_back(static_cast<int64_t>(type));
  };
  for (int byte = 0; byte < 256; ++byte) add(text("<0x{:02X}>", byte), TokenType::kByte);
  add("</s>", TokenType::kControl);
  add("<control>", TokenType::kControl);
  add("<added>", TokenType::kUserDefined);
  for (const char* word :
       {"\u2581a", "a", "ab", "\u00E9", "\",\"", "\":", "{\"", "\"}", "12", "1,", "\n\n", "]]"})
    add(word, TokenType::kNormal);

  gguf::Metadata metadata;
  metadata.set_string(tokenizers::keys::kModel, "llama");
  metadata.set(tokenizers::keys::kScores, Tensor::zeros(DType::kFloat32, {std::ssize(tokens)}));
  metadata.set_strings(tokenizers::keys::kTokens, std::move(tokens));
  metadata.set_integers(tokenizers::keys::kTypes, types);
  metadata.set_integer(tokenizers::keys::kEos, kEnd);
  metadata.set_integer(tokenizers::keys::kBos, kControl);
  metadata.set_integer(tokenizers::keys::kUnknown, kControl);
  return Vocabulary(tokenizers::Tokenizer::load(metadata, {}));
}

}  // namespace doppio::grammar
