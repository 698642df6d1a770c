#include "text/chat/grammar_cache.h"

#include "core/error.h"

namespace doppio::chat {

grammar::Grammar GrammarCache::find(std::string_view cache_key, std::string_view source,
                                    FunctionRef<grammar::Grammar(const grammar::Vocabulary&)> compile) {
  constexpr size_t kCapacity = 8;
  const std::string key = text("{} {}{}", cache_key.size(), cache_key, source);
  std::unique_lock lock(mutex_);
  for (auto entry = entries_.begin(); entry != entries_.end(); ++entry) {
    if (entry->key != key) continue;
    Entry found = std::move(*entry);
    entries_.erase(entry);
    return entries_.emplace_back(std::move(found)).grammar;
  }

  lock.unlock();
  Entry made = {key, compile(vocabulary_)};
  lock.lock();
  if (entries_.size() == kCapacity) entries_.erase(entries_.begin());
  return entries_.emplace_back(std::move(made)).grammar;
}

grammar::Grammar GrammarCache::find(std::string_view cache_key, grammar::Syntax syntax,
                                    std::string_view source) {
  return find(cache_key, text("{} {}", static_cast<int>(syntax), source),
              [&](const grammar::Vocabulary& vocabulary) {
                return grammar::Grammar::compile(syntax, source, vocabulary);
              });
}

}  // namespace doppio::chat
