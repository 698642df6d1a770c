#include "text/grammar/automaton.h"

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "text/grammar/bounds.h"

namespace doppio::grammar {
namespace {

constexpr size_t kStepsPerState = 128;

// Beyond so many states, proving that longer plain tokens fit would cost more than trying them.
constexpr size_t kMaxPlainStates = 128;
constexpr size_t kMaxNewPlainStates = 512;  // With those in the middle of a character.

bool add_once(std::vector<uint32_t>& list, uint32_t value) {
  if (std::find(list.begin(), list.end(), value) != list.end()) return false;
  list.push_back(value);
  return true;
}

}  // namespace

Automaton::Automaton(const Expressions& source, Expression root)
    : expressions_(source.with_rules_only()), root_(expressions_.adopt(source, root)) {
  state_of(kNothing);
  plain_ = state_of(spell(expressions_, plain_characters(), Spelling::kUtf8));
  initial_memory_ = memory();
}

size_t Automaton::memory() const {
  return expressions_.memory() + mask_bytes_ + facts_.size() * sizeof(Facts) +
         (states_.size() + transitions_.size()) * sizeof(State);
}

bool Automaton::is_full() const { return memory() - initial_memory_ > kMaxCacheBytes; }

Automaton::State Automaton::state_of(Expression expression) {
  if (expression >= states_.size()) states_.resize(expressions_.count(), kUnknown);
  if (states_[expression] != kUnknown) return states_[expression];

  expressions_.spend(kStepsPerState);
  const size_t state = facts_.size();
  transitions_.resize((state + 1) * 256, kDead);
  facts_.push_back({expression});
  State* row = &transitions_[state * 256];
  expressions_.first_bytes(expression).for_each([row](uint8_t byte) { row[byte] = kUnknown; });
  return states_[expression] = static_cast<State>(state);
}

Automaton::State Automaton::add_transitions(State state, uint8_t byte) {
  ByteSet alike;
  const State target = state_of(expressions_.derive_class(facts_[state].expression, byte, alike));
  State* row = &transitions_[size_t{state} * 256];
  alike.for_each([=](uint8_t other) { row[other] = target; });
  return target;
}

// Takes `state` through each way to finish the plain character that `character` is in. It stops at kDead.
void Automaton::follow_plain(State state, State character, std::vector<State>& reached) {
  if (state == kDead)
    reached.assign(1, kDead);
  else if (facts_[character].expression == kEmptyText)
    add_once(reached, state);

  uint64_t last = 0;
  expressions_.first_bytes(facts_[character].expression).for_each([&](uint8_t byte) {
    if (!reached.empty() && reached[0] == kDead) return;
    const State target = next(state, byte);
    const State rest = next(character, byte);
    if (std::exchange(last, uint64_t{target} << 32 | rest) != (uint64_t{target} << 32 | rest))
      follow_plain(target, rest, reached);
  });
}

// A length up to which every text of plain characters fits.
uint8_t Automaton::plain_length(State state) {
  std::vector<State> seen{state};
  const size_t most_states = facts_.size() + kMaxNewPlainStates;
  size_t done = 0;
  for (uint8_t length = 0;; ++length) {
    if (done == seen.size()) return TokenTrie::kLong;
    if (length + 1 == TokenTrie::kLong || seen.size() > kMaxPlainStates) return length;
    for (const size_t end = seen.size(); done < end; ++done) {
      if (facts_[seen[done]].after_plain.empty()) {
        if (facts_.size() > most_states) return length;
        std::vector<State> reached;
        follow_plain(seen[done], plain_, reached);
        facts_[seen[done]].after_plain = std::move(reached);
      }
      for (const State target : facts_[seen[done]].after_plain) {
        if (target == kDead) return length;
        add_once(seen, target);
      }
    }
  }
}

std::vector<uint32_t> Automaton::walk(State state, const TokenTrie& trie) {
  const uint8_t length = plain_length(state);
  std::vector<uint32_t> mask = trie.plain_mask(length);
  const std::span<const TokenTrie::Node> nodes = trie.nodes();

  struct Parent {
    State state;
    uint32_t end;
  };
  Parent parents[TokenTrie::kMaxDepth + 1];
  parents[0] = {state, static_cast<uint32_t>(nodes.size())};
  for (size_t index = 0; index < nodes.size();) {
    const TokenTrie::Node node = nodes[index];
    const Parent parent = parents[node.depth];
    if (node.length <= length) {
      index = parent.end;
    } else if (const State target = next(parent.state, node.byte); target == kDead) {
      index = node.end;
    } else {
      allow(mask, node.token);
      parents[node.depth + 1] = {target, node.end};
      ++index;
    }
  }

  for (const TokenTrie::Twin& twin : trie.twins()) {
    if ((mask[twin.original / 32] >> twin.original % 32 & 1) != 0) allow(mask, twin.token);
  }
  mask.back() &= ~(1U << trie.no_token() % 32);
  return mask;
}

// `state` has read the digits that the `count` ids from `first` share.
void Automaton::allow_named(State state, uint32_t first, uint32_t count, uint32_t size,
                            std::vector<uint32_t>& mask) {
  if (state == kDead || first >= size) return;
  if (count == 1) return allow(mask, first);
  for (uint32_t digit = 0; digit < 10; ++digit)
    allow_named(next(state, '0' + digit), first + digit * (count / 10), count / 10, size, mask);
}

std::span<const uint32_t> Automaton::mask(Expression expression, const TokenTrie& trie,
                                          std::span<const int32_t> reserved) {
  const State state = state_of(expressions_.within_horizon(expression, trie.longest()));
  if (!facts_[state].mask.empty()) return facts_[state].mask;

  std::vector<uint32_t> mask = walk(state, trie);
  for (const int32_t token : reserved) mask[token / 32] &= ~(1U << token % 32);
  allow_named(next(state, kTokenMark), 0, static_cast<uint32_t>(power_of_ten(kTokenDigits)), trie.no_token(),
              mask);
  if (expressions_.accepts_empty(expression)) {
    for (const uint32_t token : trie.end_tokens()) allow(mask, token);
  }
  if (std::all_of(mask.begin(), mask.end(), [](uint32_t word) { return word == 0; }))
    fail(Fault::kUnsupported, "the model has no token for what the grammar needs next");

  mask_bytes_ += mask.size() * sizeof(uint32_t);
  return facts_[state].mask = std::move(mask);
}

}  // namespace doppio::grammar
