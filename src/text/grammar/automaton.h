// A deterministic automaton whose states are expressions. A state, a transition or a mask is made when it is
// first needed, and kept.
#pragma once

#include <span>
#include <vector>

#include "text/grammar/expressions.h"
#include "text/grammar/token_trie.h"

namespace doppio::grammar {

class Automaton {
 public:
  // It copies what it needs from `source`, whose rules are closed.
  Automaton(const Expressions& source, Expression root);

  Expressions& expressions() { return expressions_; }
  Expression root() const { return root_; }
  bool is_full() const;

  // The tokens that may come next, of which `reserved` ones only where they are named. It is valid as long as
  // this is. Fails if there is none.
  std::span<const uint32_t> mask(Expression expression, const TokenTrie& trie,
                                 std::span<const int32_t> reserved);

 private:
  using State = uint32_t;
  static constexpr State kDead = 0;
  static constexpr State kUnknown = UINT32_MAX;

  struct Facts {
    Expression expression;
    std::vector<uint32_t> mask = {};
    std::vector<State> after_plain = {};  // Where a plain character can lead. Empty until it is known.
  };

  State state_of(Expression expression);
  State add_transitions(State state, uint8_t byte);

  State next(State state, uint8_t byte) {
    const State known = transitions_[size_t{state} * 256 + byte];
    return known != kUnknown ? known : add_transitions(state, byte);
  }

  void follow_plain(State state, State character, std::vector<State>& reached);
  uint8_t plain_length(State state);
  std::vector<uint32_t> walk(State state, const TokenTrie& trie);
  void allow_named(State state, uint32_t first, uint32_t count, uint32_t size, std::vector<uint32_t>& mask);
  size_t memory() const;

  Expressions expressions_;
  Expression root_;
  State plain_ = kDead;        // Before one plain character.
  std::vector<State> states_;  // By expression.
  std::vector<Facts> facts_;
  std::vector<State> transitions_;
  size_t mask_bytes_ = 0;
  size_t initial_memory_ = 0;
};

}  // namespace doppio::grammar
