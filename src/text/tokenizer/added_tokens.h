// Tokens that are found in the text as they are spelled, before it is split into words.
#pragma once

#include <cstdint>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "core/function_ref.h"

namespace doppio::tokenizers {

class AddedTokens {
 public:
  struct Token {
    int32_t id = -1;
    bool strips_left = false;  // It swallows the white space on that side.
    bool strips_right = false;
    bool is_whole_word = false;
  };

  // Whether a token may be taken where it is spelled.
  using Filter = FunctionRef<bool(int32_t id, std::string_view spelled)>;

  bool is_empty() const { return edges_.empty(); }

  // `content` must be valid UTF-8.
  void add(std::string_view content, const Token& token);

  // Appends the leftmost, longest matches to `ids`, and hands each stretch between them to `visit` in turn.
  void split(std::string_view subject, Filter accepts, std::vector<int32_t>& ids,
             FunctionRef<void(std::string_view stretch)> visit) const;

 private:
  struct Match {
    const Token* token;
    size_t size;
  };

  Match longest_prefix(std::string_view subject, Filter accepts) const;

  // A trie. An edge's key is its node's number and its byte; a node that ends no token has the id -1.
  std::unordered_map<uint64_t, size_t> edges_;
  std::vector<Token> nodes_ = std::vector<Token>(1);
};

}  // namespace doppio::tokenizers
