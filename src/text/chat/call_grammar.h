// What a reply's calls are held to.
#pragma once

#include "text/chat/alphabet.h"
#include "text/chat/formats.h"
#include "text/chat/grammar_cache.h"
#include "text/chat/messages.h"

namespace doppio::chat {

struct CallGrammar {
  // Fails, naming the tool, on a schema that cannot be enforced.
  static CallGrammar compile(const CallFormat& format, const Alphabet& alphabet, std::span<const Tool> tools,
                             bool has_single_call, GrammarCache& cache, std::string_view cache_key);

  const CallFormat* format;
  grammar::Grammar calls;  // From the first head to the closing.

  // For arguments that are not written in JSON: a tool's name, a space, and its arguments as JSON.
  std::optional<grammar::Grammar> translations;
};

}  // namespace doppio::chat
