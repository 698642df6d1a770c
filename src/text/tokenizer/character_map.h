// SentencePiece's precompiled normaliser.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace doppio::tokenizers {

class CharacterMap {
 public:
  explicit CharacterMap(std::string_view base64);

  // `subject` must be valid UTF-8, and so is the result.
  std::string operator()(std::string_view subject) const;

 private:
  std::optional<std::string_view> find(std::string_view characters) const;
  uint32_t unit_at(size_t index) const;
  void append_mapped(std::string_view grapheme, std::string& result) const;

  std::vector<uint32_t> trie_;  // A double array, whose leaves are offsets into `replacements_`.
  std::string replacements_;    // Each ends with a NUL.
};

}  // namespace doppio::tokenizers
