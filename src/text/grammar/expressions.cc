// The constructors, which simplify, and the table that makes equal expressions one.
#include "text/grammar/expressions.h"

#include <algorithm>
#include <cstring>

#include "core/error.h"
#include "text/grammar/bounds.h"

namespace doppio::grammar {
namespace {

constexpr size_t kStepsPerNode = 16;

uint32_t hash_of(uint32_t seed, std::span<const uint32_t> words) {
  uint64_t hash = seed;
  for (const uint32_t word : words) hash = ((hash ^ hash >> 32) + word) * 0x9E3779B97F4A7C15;
  return static_cast<uint32_t>(hash >> 32);
}

uint32_t saturated(uint64_t value) { return static_cast<uint32_t>(std::min<uint64_t>(value, UINT32_MAX)); }

}  // namespace

uint64_t power_of_ten(uint32_t exponent) {
  uint64_t power = 1;
  for (uint32_t index = 0; index < exponent; ++index) power *= 10;
  return power;
}

Expressions::Expressions() : table_(256) {
  nodes_.push_back({.kind = Kind::kNoText, .liveness = Liveness::kDead});
  nodes_.push_back({.kind = Kind::kEmpty, .accepts_empty = true});
}

void Expressions::start_job(const char* job) {
  job_ = job;
  steps_ = 0;
  // The last job may have failed at any point.
  is_searching_ = false;
  options_.clear();
}

void Expressions::spend(size_t steps) {
  steps_ += steps;
  if (steps_ > kMaxSteps)
    fail(Fault::kLimit, "the grammar is too large or too ambiguous: {} takes over {} steps", job_, kMaxSteps);
}

size_t Expressions::memory() const {
  return nodes_.size() * sizeof(Node) + (words_.size() + table_.size()) * sizeof(uint32_t);
}

std::vector<uint32_t> Expressions::words_of(Expression expression) const {
  const uint32_t* first = words_.data() + nodes_[expression].offset;
  return {first, first + nodes_[expression].word_count};
}

void Expressions::grow_table() {
  table_.assign(table_.size() * 2, kNothing);
  const size_t mask = table_.size() - 1;
  for (Expression expression = kEmptyText + 1; expression < nodes_.size(); ++expression) {
    size_t place = nodes_[expression].hash & mask;
    while (table_[place] != kNothing) place = (place + 1) & mask;
    table_[place] = expression;
  }
}

Expression Expressions::intern(Kind kind, std::span<const uint32_t> words, size_t child_count) {
  spend(words.size());
  const uint32_t hash = hash_of(static_cast<uint32_t>(kind), words);
  const size_t mask = table_.size() - 1;
  size_t place = hash & mask;
  for (; table_[place] != kNothing; place = (place + 1) & mask) {
    const Node& known = nodes_[table_[place]];
    if (known.hash == hash && known.kind == kind && known.word_count == words.size() &&
        std::equal(words.begin(), words.end(), &words_[known.offset]))
      return table_[place];
  }

  spend(kStepsPerNode);
  Node node{.kind = kind,
            .has_rules = kind == Kind::kRule,
            .liveness = kind == Kind::kBoth || kind == Kind::kExcept ? Liveness::kUnknown : Liveness::kLive,
            .offset = static_cast<uint32_t>(words_.size()),
            .word_count = static_cast<uint32_t>(words.size()),
            .child_count = static_cast<uint32_t>(child_count),
            .hash = hash};
  for (const Expression child : words.first(child_count)) {
    node.has_rules |= nodes_[child].has_rules;
    if (nodes_[child].liveness != Liveness::kLive) node.liveness = Liveness::kUnknown;
  }
  const auto expression = static_cast<Expression>(nodes_.size());
  words_.insert(words_.end(), words.begin(), words.end());
  nodes_.push_back(node);
  table_[place] = expression;
  describe(expression);
  if (nodes_.size() * 2 > table_.size()) grow_table();
  return expression;
}

template <typename Value>
Expression Expressions::intern_value(Kind kind, const Value& value, size_t child_count) {
  uint32_t words[sizeof value / sizeof(uint32_t)];
  std::memcpy(words, &value, sizeof value);
  return intern(kind, words, child_count);
}

// Works out what a node's children imply for it.
void Expressions::describe(Expression expression) {
  Node& node = nodes_[expression];
  const auto child = [&](size_t index) -> const Node& { return nodes_[word(expression, index)]; };
  const auto follow = [&](const Node& other) {
    node.accepts_empty = other.accepts_empty;
    node.first = other.first;
    node.shortest = other.shortest;
  };
  if (node.child_count > 0) follow(child(0));

  switch (node.kind) {
    case Kind::kBytes:
      node.first = value_of<ByteSet>(expression);
      node.shortest = 1;
      break;
    case Kind::kDigits:
      for (char digit = '0'; digit <= '9'; ++digit) node.first.add(digit);
      node.shortest = 1;
      break;
    case Kind::kSequence:
      if (node.accepts_empty) node.first |= child(1).first;
      node.accepts_empty &= child(1).accepts_empty;
      node.shortest = saturated(uint64_t{node.shortest} + child(1).shortest);
      break;
    case Kind::kMemberList:
      follow(child(1));
      [[fallthrough]];
    case Kind::kChoice:
      for (size_t index = 1; index < node.child_count; ++index) {
        node.accepts_empty |= child(index).accepts_empty;
        node.first |= child(index).first;
        node.shortest = std::min(node.shortest, child(index).shortest);
      }
      break;
    case Kind::kRepeat:
      node.accepts_empty |= word(expression, 1) == 0;
      node.shortest = saturated(uint64_t{node.shortest} * word(expression, 1));
      break;
    case Kind::kBoth:
      node.accepts_empty &= child(1).accepts_empty;
      node.first &= child(1).first;
      node.shortest = std::max(node.shortest, child(1).shortest);
      break;
    case Kind::kExcept:
      node.accepts_empty &= !child(1).accepts_empty;
      break;
    case Kind::kRule:
      follow(nodes_[definitions_[word(expression, 0)].body]);
      break;
    case Kind::kDistinct: {
      const auto item = value_of<DistinctItem>(expression);
      if (node.accepts_empty) node.first |= nodes_[item.separator].first;
      node.accepts_empty &= item.min == 0;
      break;
    }
    case Kind::kFirstSpace:
      node.first.add(' ');
      break;
    default:
      break;
  }
}

Expression Expressions::bytes(const ByteSet& set) {
  return set.is_empty() ? kNothing : intern_value(Kind::kBytes, set, 0);
}

Expression Expressions::literal(std::string_view text) {
  Expression result = kEmptyText;
  for (size_t index = text.size(); index-- > 0;) result = sequence(bytes(ByteSet::of(text[index])), result);
  return result;
}

Expression Expressions::tokens(uint32_t first, uint32_t last) {
  return sequence(bytes(ByteSet::of(kTokenMark)), digits({kTokenDigits, 0, first, last}));
}

Expression Expressions::digits(Digits digits) {
  if (digits.low > digits.high) return kNothing;
  if (digits.count == 0) return kEmptyText;
  digits.high -= (digits.high - digits.low) % digits.step;
  if (digits.low == digits.high) digits.step = 1;
  return intern_value(Kind::kDigits, digits, 0);
}

Expression Expressions::sequence(Expression head, Expression tail) {
  if (head == kNothing || tail == kNothing) return kNothing;
  if (head == kEmptyText) return tail;
  if (tail == kEmptyText) return head;
  return intern(Kind::kSequence, {{head, tail}}, 2);
}

Expression Expressions::sequence(std::span<const Expression> parts) {
  Expression result = kEmptyText;
  for (size_t index = parts.size(); index-- > 0;) result = sequence(parts[index], result);
  return result;
}

// Flat, sorted and without repeats, which is what leaves a regular expression finitely many derivatives.
Expression Expressions::choice(std::span<const Expression> options) {
  if (options.size() == 1) return options[0];
  flattened_.clear();
  for (const Expression option : options) {
    const Node& node = nodes_[option];
    if (node.kind == Kind::kChoice) {
      spend(node.word_count);
      for (size_t index = 0; index < node.word_count; ++index) flattened_.push_back(word(option, index));
    } else if (option != kNothing) {
      flattened_.push_back(option);
    }
  }
  std::sort(flattened_.begin(), flattened_.end());
  flattened_.erase(std::unique(flattened_.begin(), flattened_.end()), flattened_.end());
  if (flattened_.empty()) return kNothing;
  return flattened_.size() == 1 ? flattened_[0] : intern(Kind::kChoice, flattened_, flattened_.size());
}

Expression Expressions::repeat(Expression item, uint32_t min, uint32_t max) {
  if (min > max) return kNothing;
  if (item == kNothing) return min == 0 ? kEmptyText : kNothing;
  if (item == kEmptyText || max == 0) return kEmptyText;
  if (min == 1 && max == 1) return item;
  return intern(Kind::kRepeat, {{item, accepts_empty(item) ? 0 : min, max}}, 1);
}

Expression Expressions::both(Expression left, Expression right) {
  if (left > right) std::swap(left, right);
  if (left == kNothing || left == right) return left;
  if (left == kEmptyText) return accepts_empty(right) ? kEmptyText : kNothing;
  return unless_dead(intern(Kind::kBoth, {{left, right}}, 2));
}

Expression Expressions::except(Expression kept, Expression removed) {
  if (kept == kNothing || kept == removed) return kNothing;
  if (removed == kNothing) return kept;
  if (kept == kEmptyText) return accepts_empty(removed) ? kNothing : kEmptyText;
  if (nodes_[kept].kind == Kind::kExcept) {
    removed = choice({word(kept, 1), removed});
    kept = word(kept, 0);
  }
  return unless_dead(intern(Kind::kExcept, {{kept, removed}}, 2));
}

Expression Expressions::before_dropping_space(Expression inner) {
  return intern(Kind::kFirstSpace, {{inner}}, 1);
}

Expression Expressions::within_horizon(Expression expression, uint32_t length) {
  const bool is_sequence = nodes_[expression].kind == Kind::kSequence;
  const Expression head = is_sequence ? word(expression, 0) : expression;
  if (nodes_[head].kind != Kind::kRepeat || word(head, 2) <= length) return expression;
  return sequence(repeat(word(head, 0), std::min(word(head, 1), length + 1)),
                  is_sequence ? word(expression, 1) : kEmptyText);
}

bool Expressions::is_required(Expression list, size_t item) const {
  return word(list, nodes_[list].child_count + 1 + item) != 0;
}

Expression Expressions::members(const Members& members) {
  std::vector<uint32_t> list{members.separator, members.extra};
  list.insert(list.end(), members.items.begin(), members.items.end());
  const size_t child_count = list.size();
  list.push_back(members.is_ordered);
  for (const bool is_required : members.is_required) list.push_back(is_required);

  std::vector<uint32_t> words{intern(Kind::kMemberList, list, child_count), members.min, members.max};
  words.resize(kMembersHeader + members.items.size() / 32 + 1, UINT32_MAX);
  return members_left(std::move(words));
}

// kNothing unless one member or more can meet the counts.
Expression Expressions::members_left(std::vector<uint32_t> words) {
  const Expression list = words[0];
  const size_t count = item_count(list);
  const auto is_left = [&](size_t index) {
    return (words[kMembersHeader + index / 32] >> index % 32 & 1) != 0;
  };
  spend(count / 8);

  uint32_t available = 0;
  uint32_t required = 0;
  for (size_t index = 0; index < count; ++index) {
    if (!is_left(index)) continue;
    const bool has_text = word(list, kListHeader + index) != kNothing;
    if (is_required(list, index) && !has_text) return kNothing;
    available += has_text;
    required += is_required(list, index);
  }
  const bool has_extra = word(list, 1) != kNothing;
  const uint32_t min = words[1];
  if (available == 0 && !has_extra) return kNothing;
  if (available + (has_extra && is_left(count)) < min || std::max({min, required, 1U}) > words[2])
    return kNothing;
  return intern(Kind::kMembers, words, 1);
}

bool Expressions::can_end(const std::vector<uint32_t>& members) const {
  const Expression list = members[0];
  for (size_t index = item_count(list); index-- > 0;) {
    if ((members[kMembersHeader + index / 32] >> index % 32 & 1) != 0 && is_required(list, index))
      return false;
  }
  return members[1] == 0;
}

Expression Expressions::distinct_item(const DistinctItem& item) {
  return item.rest == kNothing ? kNothing : intern_value(Kind::kDistinct, item, DistinctItem::kChildren);
}

// With no more items than `item` has texts, there is always one left for the next.
Expression Expressions::distinct(Expression item, Expression separator, Expression opener, uint32_t min,
                                 uint32_t max) {
  min = std::max(min, 1U);
  max = count_texts(item, std::min(max, kMaxDistinctItems));
  return min > max ? kNothing : distinct_item({item, kEmptyText, item, separator, opener, min - 1, max - 1});
}

}  // namespace doppio::grammar
