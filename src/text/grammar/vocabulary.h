// A tokeniser's tokens, arranged for finding those that a grammar allows.
#pragma once

#include <memory>

#include "text/tokenizer/tokenizer.h"

namespace doppio::grammar {

class TokenTrie;

// Keep one for each model. It costs nothing until a matcher first needs its trie. Copies share the trie, and
// any number of threads may use one at once.
class Vocabulary {
 public:
  explicit Vocabulary(tokenizers::Tokenizer tokenizer);

  const tokenizers::Tokenizer& tokenizer() const;
  const TokenTrie& trie() const;

 private:
  struct Shared;

  std::shared_ptr<Shared> shared_;
};

}  // namespace doppio::grammar
