// Sets of byte strings, as expressions with Brzozowski's derivatives. The derivative by a byte is what may
// follow that byte, so an expression is also a parser's whole state, its stack included.
//
// Two invariants carry the rest. Equal expressions have one number, so they can be an automaton's states. And
// once the rules are closed, every expression but kNothing has a text, so no state is a dead end.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/function_ref.h"
#include "text/grammar/dialect.h"

namespace doppio::grammar {

using Expression = uint32_t;
constexpr Expression kNothing = 0;
constexpr Expression kEmptyText = Rule().id;

// Neither occurs in UTF-8. A token that a grammar names is the mark and then its id in decimal.
constexpr uint8_t kTokenMark = 0xFF;
constexpr uint8_t kUnusedByte = 0xFE;
constexpr uint32_t kTokenDigits = 8;

class ByteSet {
 public:
  static ByteSet of(uint8_t byte) { return ByteSet().add(byte); }
  static ByteSet all() { return ~ByteSet(); }

  ByteSet& add(uint8_t byte) {
    words_[byte / 64] |= uint64_t{1} << (byte % 64);
    return *this;
  }

  bool has(uint8_t byte) const { return (words_[byte / 64] >> (byte % 64) & 1) != 0; }
  bool is_empty() const { return (words_[0] | words_[1] | words_[2] | words_[3]) == 0; }

  template <typename Visit>
  void for_each(Visit visit) const {
    for (int index = 0; index < 4; ++index) {
      for (uint64_t rest = words_[index]; rest != 0; rest &= rest - 1)
        visit(static_cast<uint8_t>(index * 64 + __builtin_ctzll(rest)));
    }
  }

  ByteSet operator~() const {
    ByteSet result;
    for (int index = 0; index < 4; ++index) result.words_[index] = ~words_[index];
    return result;
  }

  void operator&=(const ByteSet& other) {
    for (int index = 0; index < 4; ++index) words_[index] &= other.words_[index];
  }

  void operator|=(const ByteSet& other) {
    for (int index = 0; index < 4; ++index) words_[index] |= other.words_[index];
  }

 private:
  uint64_t words_[4] = {};
};

// The multiples of `step` from `low`, which is one of them, to `high`, padded with zeros to `count` digits.
// The last `decimals` of those follow a point, and may be left out where they are zeros. If all are decimals,
// the point is not a part of this.
struct Digits {
  uint32_t count;
  uint32_t decimals;
  uint64_t low;
  uint64_t high;
  uint64_t step = 1;
};

uint64_t power_of_ten(uint32_t exponent);  // Up to 19.

// The members of an object: each of `items` at most once, and any number of `extra`.
struct Members {
  std::vector<Expression> items = {};
  std::vector<bool> is_required = {};
  Expression extra = kNothing;
  Expression separator = kEmptyText;
  bool is_ordered = true;  // As `items` are, with the extra ones last.
  uint32_t min = 0;        // Extra ones might repeat a key, so they count as one towards this.
  uint32_t max = kUnbounded;
};

class Expressions {
 public:
  Expressions();

  Expression bytes(const ByteSet& set);
  Expression literal(std::string_view text);
  Expression tokens(uint32_t first, uint32_t last);
  Expression digits(Digits digits);
  Expression sequence(Expression head, Expression tail);
  Expression sequence(std::span<const Expression> parts);
  Expression sequence(std::initializer_list<Expression> parts) { return sequence(std::span(parts)); }
  Expression choice(std::span<const Expression> options);
  Expression choice(std::initializer_list<Expression> options) { return choice(std::span(options)); }
  Expression repeat(Expression item, uint32_t min = 0, uint32_t max = kUnbounded);
  Expression optional(Expression item) { return repeat(item, 0, 1); }

  // One member or more.
  Expression members(const Members& members);

  // The operands of these three must use no rule.
  Expression both(Expression left, Expression right);
  Expression except(Expression kept, Expression removed);

  // From `min` to `max` different texts of `item`, but at least one. Each starts with `opener`.
  Expression distinct(Expression item, Expression separator, Expression opener, uint32_t min, uint32_t max);

  // The texts of `inner` as a decoder that drops one space at the start would be given them.
  Expression before_dropping_space(Expression inner);

  Expression declare(std::string_view name);
  void define(Expression rule, Expression body);

  // Ends the definitions, and returns `root` without the rules that have no text. Fails on left recursion.
  // Only after this may an expression that uses a rule be derived, or asked whether it accepts the empty
  // text.
  Expression close_rules(Expression root);

  // A store with only the closed rules of this one.
  Expressions with_rules_only() const;

  // `other` has the same rules.
  Expression adopt(const Expressions& other, Expression expression);

  bool accepts_empty(Expression expression) const { return nodes_[expression].accepts_empty; }

  // All bytes that can start it, and perhaps others.
  ByteSet first_bytes(Expression expression) const { return nodes_[expression].first; }

  // One that allows the same `length` bytes next. It forgets a count that so few cannot exhaust, so that the
  // places in a long string of limited length share a mask.
  Expression within_horizon(Expression expression, uint32_t length);

  // What may follow `byte`.
  Expression derive(Expression expression, uint8_t byte);

  // The same for all bytes of `alike`, which it sets. It does not record an item of distinct(), which would
  // make a new state of every prefix. So it gives a subset, which stops where the next item would start.
  Expression derive_class(Expression expression, uint8_t byte, ByteSet& alike);

  // Work is counted in steps, so that a limit does not depend on the machine. `job` names it in the error.
  void start_job(const char* job);
  void spend(size_t steps);

  size_t count() const { return nodes_.size(); }
  size_t memory() const;

 private:
  class Derivation;

  // A node's words are its children and then its other values.
  enum class Kind : uint8_t {
    kNoText,
    kEmpty,
    kBytes,       // A ByteSet.
    kDigits,      // Digits.
    kSequence,    // head, tail
    kChoice,      // The options, in ascending order.
    kRepeat,      // item; min, max
    kBoth,        // left, right
    kExcept,      // kept, removed
    kRule,        // Its index.
    kMemberList,  // separator, extra, items...; is_ordered, is_required...
    kMembers,     // A kMemberList; min, max, a bit for each item that is left and one for the first extra.
    kDistinct,    // A DistinctItem.
    kFirstSpace,  // inner
  };

  enum class Liveness : uint8_t { kUnknown, kLive, kDead };

  struct Node {
    Kind kind = Kind::kNoText;
    bool accepts_empty = false;
    bool has_rules = false;
    Liveness liveness = Liveness::kLive;  // Not known at once for kBoth, kExcept and what is built on them.
    uint32_t offset = 0;                  // In words_.
    uint32_t word_count = 0;
    uint32_t child_count = 0;
    uint32_t hash = 0;
    uint32_t shortest = 0;  // A lower bound on its texts' lengths, which guides a search.
    uint32_t search = 0;    // The last one that met it.
    Expression derivative = kNothing;
    uint64_t derivation = 0;  // The one that `derivative` is from.
    ByteSet first = {};
  };

  // A list of distinct items, in the middle of one.
  struct DistinctItem {
    static constexpr size_t kChildren = 5;

    Expression rest;      // Of this item.
    Expression reversed;  // Its bytes so far, last first, or kNothing if they were not recorded.
    Expression unused;    // The texts that no earlier item had.
    Expression separator;
    Expression opener;
    uint32_t min;  // Of the items after this one.
    uint32_t max;
  };

  struct Definition {
    std::string name;
    Expression rule;
    Expression body = kNothing;
  };

  static constexpr size_t kListHeader = 2;     // The children of a kMemberList before its items.
  static constexpr size_t kMembersHeader = 3;  // The words of a kMembers before its bits.
  static constexpr Expression kNotCopied = UINT32_MAX;

  uint32_t word(Expression expression, size_t index) const {
    return words_[nodes_[expression].offset + index];
  }

  std::vector<uint32_t> words_of(Expression expression) const;

  template <typename Value>
  Value value_of(Expression expression) const;
  template <typename Value>
  Expression intern_value(Kind kind, const Value& value, size_t child_count);

  Expression intern(Kind kind, std::span<const uint32_t> words, size_t child_count);
  void grow_table();
  void describe(Expression expression);

  size_t item_count(Expression list) const { return nodes_[list].child_count - kListHeader; }
  bool is_required(Expression list, size_t item) const;
  bool is_ordered(Expression list) const { return word(list, nodes_[list].child_count) != 0; }
  Expression members_left(std::vector<uint32_t> words);
  bool can_end(const std::vector<uint32_t>& members) const;
  Expression distinct_item(const DistinctItem& item);

  Expression unless_dead(Expression expression);
  void search_for_text(Expression start);
  void for_each_derivative(Expression expression, FunctionRef<void(Expression, const ByteSet&)> visit);
  uint32_t count_texts(Expression expression, uint32_t enough);

  Expression rebuild(Kind kind, std::vector<uint32_t>& words, size_t child_count);
  Expression copy(const Expressions& from, Expression root, std::vector<Expression>& copies);
  std::vector<Expression> copies_of_rules(const Expressions& from) const;
  std::vector<Expression> without_dead_rules();
  void settle(Expression expression, std::vector<uint8_t>& marks, int depth);

  std::vector<Node> nodes_;
  std::vector<uint32_t> words_;
  std::vector<Expression> table_;  // Open addressing, by hash. kNothing is a free place.
  std::vector<Definition> definitions_;
  std::vector<Expression> flattened_;  // Scratch for choice().
  std::vector<Expression> options_;    // A stack of the options that derivations are collecting.
  uint64_t derivation_count_ = 0;
  uint32_t search_count_ = 0;
  bool is_searching_ = false;
  const char* job_ = "compiling it";
  size_t steps_ = 0;
};

template <typename Value>
Value Expressions::value_of(Expression expression) const {
  Value value;
  __builtin_memcpy(static_cast<void*>(&value), &words_[nodes_[expression].offset], sizeof value);
  return value;
}

}  // namespace doppio::grammar
