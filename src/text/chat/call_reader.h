// Reads calls as they are generated, and gives each once it is whole.
#pragma once

#include "text/chat/call_grammar.h"

namespace doppio::chat {

// The grammar and the alphabet must outlive it.
class CallReader {
 public:
  CallReader(const CallGrammar& grammar, const Alphabet& alphabet)
      : grammar_(&grammar), alphabet_(&alphabet), matcher_(grammar.calls, false) {}

  // False if no call starts so. Then it is of no more use.
  bool start(SymbolView symbols);

  std::span<const uint32_t> allowed() { return matcher_.allowed(); }

  // Fails if it was not allowed.
  void add(int32_t token);

  // Those that have become whole, without ids.
  std::vector<Call> take_calls();

  // At the end of a reply that was not cut short.
  void expect_all_taken() const;

 private:
  const CallGrammar* grammar_;
  const Alphabet* alphabet_;
  grammar::Matcher matcher_;
  std::string text_;     // Since the last whole call, with control tokens spelled out.
  size_t searched_ = 0;  // How much of it is known to end no call.
  bool is_first_ = true;
};

}  // namespace doppio::chat
