// A model's latest grammars: an agent sends the same tools with every request.
#pragma once

#include <string>
#include <vector>

#include "core/fork.h"
#include "core/function_ref.h"
#include "text/grammar/grammar.h"

namespace doppio::chat {

// Any number of threads may use one at once.
class GrammarCache {
 public:
  explicit GrammarCache(const tokenizers::Tokenizer& tokenizer) : vocabulary_(tokenizer) {}

  // `source` determines what `compile` gives. Callers with different keys share nothing, so that none can
  // tell from the time what another asked for.
  grammar::Grammar find(std::string_view cache_key, std::string_view source,
                        FunctionRef<grammar::Grammar(const grammar::Vocabulary&)> compile);

  grammar::Grammar find(std::string_view cache_key, grammar::Syntax syntax, std::string_view source);

 private:
  struct Entry {
    std::string key;
    grammar::Grammar grammar;
  };

  grammar::Vocabulary vocabulary_;
  Mutex mutex_;
  std::vector<Entry> entries_;  // The latest is last.
};

}  // namespace doppio::chat
