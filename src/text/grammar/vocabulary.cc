#include "text/grammar/vocabulary.h"

#include "core/fork.h"
#include "text/grammar/token_trie.h"

namespace doppio::grammar {

struct Vocabulary::Shared {
  explicit Shared(tokenizers::Tokenizer tokenizer) : tokenizer(std::move(tokenizer)) {}

  tokenizers::Tokenizer tokenizer;
  Mutex mutex;
  std::unique_ptr<const TokenTrie> trie;
};

Vocabulary::Vocabulary(tokenizers::Tokenizer tokenizer)
    : shared_(std::make_shared<Shared>(std::move(tokenizer))) {}

const tokenizers::Tokenizer& Vocabulary::tokenizer() const { return shared_->tokenizer; }

const TokenTrie& Vocabulary::trie() const {
  const std::lock_guard lock(shared_->mutex);
  if (shared_->trie == nullptr) shared_->trie = std::make_unique<TokenTrie>(shared_->tokenizer);
  return *shared_->trie;
}

}  // namespace doppio::grammar
