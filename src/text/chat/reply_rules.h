// What the replies to one prompt may hold, and the markers between their parts.
#pragma once

#include "text/chat/call_grammar.h"
#include "text/chat/chat_template.h"

namespace doppio::chat {

struct Marker {
  Symbols symbols;
  Phase next;
};

// Any number of threads may use one at once.
struct ReplyRules {
  // Fails on options that contradict each other, and on a schema that cannot be enforced.
  ReplyRules(const Rendering& rendering, const ReplyOptions& options, GrammarCache& grammars,
             std::string_view cache_key);

  std::shared_ptr<const Script> script;
  const Alphabet& alphabet;

  // As in the rendering.
  Phase first_phase;
  bool may_reason;
  bool follows_reasoning;
  std::optional<uint32_t> budget;
  std::string begun_answer;

  bool continues;
  bool has_reasoning = false;
  bool has_headers = false;
  bool needs_call;
  bool holds_headers = false;  // Only they keep the model from what the options rule out.

  // What may come in each phase. Reasoning's closing is the first of its list.
  std::vector<Marker> openings;
  std::vector<Marker> in_reasoning;
  std::vector<Marker> in_answer;

  std::optional<CallGrammar> calls;
  std::vector<uint32_t> without_calls;  // A mask, if a token would start a call where none may be made.

 private:
  void add_reasoning(const ReasoningFormat& format);
  void add_calls(const CallFormat& format, std::span<const Tool> tools);
  void ban_calls(const CallFormat& format);
};

}  // namespace doppio::chat
