// Compiled grammars, and the matchers that hold one generated text to them. docs/structured-output.md has the
// syntaxes and the limits.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "text/grammar/vocabulary.h"
#include "text/token_constraint.h"

namespace doppio::grammar {

class Automaton;
class Expressions;

// The numbers are doppio_constraint's.
enum class Syntax { kJson = 1, kJsonSchema, kGbnf, kRegex, kChoices };

// Copies are cheap, and any number of threads may use one at once. They share the masks that their matchers
// have computed, up to a fixed amount of memory.
class Grammar {
 public:
  // Fails on a source that is malformed, that asks for what is not enforced, or that no text meets.
  static Grammar compile(Syntax syntax, std::string_view source, const Vocabulary& vocabulary);

 private:
  friend class Builder;
  friend class Matcher;
  struct Shared;

  Grammar(const Expressions& expressions, uint32_t root, std::vector<int32_t> reserved,
          Vocabulary vocabulary);

  std::shared_ptr<Shared> shared_;
};

// One text's place in a grammar. Whatever it allows can be completed. A token that ends a generation is
// allowed where the text is complete, and any other control token only where the grammar names it. A copy
// goes on from the same place.
class Matcher final : public TokenConstraint {
 public:
  // `is_reply`: the text starts afresh, so a space that the tokeniser's decoder drops there is no part of it.
  Matcher(Grammar grammar, bool is_reply);

  std::span<const uint32_t> allowed() override;
  void accept(int32_t token) override;  // Fails on a token that does not fit.

  // These two return false, and change nothing, if it does not fit.
  bool try_accept(int32_t token);
  bool try_accept_bytes(std::string_view bytes);

  // Whether the text may end here.
  bool is_complete() const { return is_complete_; }

 private:
  void start_job();
  uint32_t after(std::string_view bytes) const;
  bool move_to(uint32_t state);

  Grammar grammar_;
  std::shared_ptr<Automaton> automaton_;
  uint32_t state_ = 0;
  bool is_complete_ = false;
  std::span<const uint32_t> allowed_;  // In the automaton. Empty until it is asked for.
};

}  // namespace doppio::grammar
