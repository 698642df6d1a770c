// A vocabulary's tokens by their bytes.
//
// Most tokens are *plain*: ordinary characters, with no quote, backslash or control character. Inside a
// string all of those are allowed, up to some length. So their masks are made once, and a walk visits only
// the branches that hold any other token.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "text/grammar/characters.h"
#include "text/tokenizer/tokenizer.h"

namespace doppio::grammar {

CharacterSet plain_characters();

class TokenTrie {
 public:
  static constexpr size_t kMaxDepth = 1024;  // A token of more bytes is never allowed.
  static constexpr uint8_t kLong = 33;       // The length of every plain token with over 32 characters.

  // In the order of a walk. Siblings are in descending order of `length`.
  struct Node {
    uint32_t end;    // The index after its descendants.
    uint32_t token;  // That ends here, or no_token().
    uint16_t depth;
    uint8_t byte;
    uint8_t length;  // The most characters of a token at or below it, or over kLong if one is not plain.
  };

  // Has the bytes of a token that is in the trie, as a SentencePiece byte may.
  struct Twin {
    uint32_t token;
    uint32_t original;
  };

  explicit TokenTrie(const tokenizers::Tokenizer& tokenizer);

  std::span<const Node> nodes() const { return nodes_; }
  std::span<const Twin> twins() const { return twins_; }
  std::span<const uint32_t> end_tokens() const { return end_tokens_; }

  // The most bytes in a token, or in a token's name.
  uint32_t longest() const { return longest_; }

  // The vocabulary's size. Masks have a bit for it.
  uint32_t no_token() const { return no_token_; }

  // The plain tokens of at most `length` characters.
  const std::vector<uint32_t>& plain_mask(uint8_t length) const { return plain_masks_[length]; }

 private:
  struct Entry {
    std::string_view bytes;
    uint32_t token;
    uint8_t length;
  };

  void add_nodes(std::span<const Entry> sorted);

  uint32_t no_token_;
  uint32_t longest_ = 1 + kTokenDigits;
  std::vector<Node> nodes_;
  std::vector<Twin> twins_;
  std::vector<uint32_t> end_tokens_;
  std::vector<std::vector<uint32_t>> plain_masks_;
};

// A token's bytes, or none if it cannot be a part of a text.
std::string_view text_of_token(const tokenizers::Tokenizer& tokenizer, int32_t token);

inline void allow(std::vector<uint32_t>& mask, uint32_t token) { mask[token / 32] |= 1U << token % 32; }

}  // namespace doppio::grammar
