// Closing an Expressions' recursive rules, and copying from one store to another.
#include <algorithm>
#include <cstring>

#include "core/error.h"
#include "text/grammar/bounds.h"
#include "text/grammar/expressions.h"

namespace doppio::grammar {

Expression Expressions::declare(std::string_view name) {
  const auto index = static_cast<uint32_t>(definitions_.size());
  definitions_.push_back({std::string(name), kNothing});
  return definitions_.back().rule = intern(Kind::kRule, {{index}}, 0);
}

void Expressions::define(Expression rule, Expression body) { definitions_[word(rule, 0)].body = body; }

// Goes through the constructors where a child may have become kNothing, or have changed its place in an
// order.
Expression Expressions::rebuild(Kind kind, std::vector<uint32_t>& words, size_t child_count) {
  switch (kind) {
    case Kind::kSequence:
      return sequence(words[0], words[1]);
    case Kind::kChoice:
      return choice(words);
    case Kind::kRepeat:
      return repeat(words[0], words[1], words[2]);
    case Kind::kMembers:
      return members_left(words);
    case Kind::kBoth:
      std::sort(words.begin(), words.end());
      break;
    default:
      break;
  }
  const Expression result = intern(kind, words, child_count);
  nodes_[result].liveness = Liveness::kLive;
  return result;
}

// `copies` has each expression's copy, or kNotCopied. It does not recurse, since a stack is as long as the
// text is nested.
Expression Expressions::copy(const Expressions& from, Expression root, std::vector<Expression>& copies) {
  std::vector<Expression> pending{root};
  while (!pending.empty()) {
    const Expression expression = pending.back();
    if (copies[expression] != kNotCopied) {
      pending.pop_back();
      continue;
    }
    const Node node = from.nodes_[expression];
    std::vector<uint32_t> words = from.words_of(expression);
    spend(node.child_count);
    for (uint32_t& child : std::span(words).first(node.child_count)) {
      if (copies[child] == kNotCopied) pending.push_back(child);
      child = copies[child];
    }
    if (pending.back() == expression) copies[expression] = rebuild(node.kind, words, node.child_count);
  }
  return copies[root];
}

// Returns `copies` for a copy within this store. A rule has a text if its body has one without the rules that
// are not yet known to.
std::vector<Expression> Expressions::without_dead_rules() {
  std::vector<Expression> unchanged(count());
  std::vector<Expression> open;  // Not yet known to have a text.
  for (Expression expression = 0; expression < count(); ++expression) {
    const Node& node = nodes_[expression];
    unchanged[expression] = node.kind == Kind::kRule ? kNothing : node.has_rules ? kNotCopied : expression;
    if (unchanged[expression] == kNotCopied) open.push_back(expression);
  }

  std::vector<Expression> copies = unchanged;
  for (bool has_changed = true; has_changed;) {
    has_changed = false;
    spend(definitions_.size() + open.size());
    // Backwards, since a rule is more often defined after its users than before.
    for (size_t index = definitions_.size(); index-- > 0;) {
      const Expression rule = definitions_[index].rule;
      if (copies[rule] != kNothing || copy(*this, definitions_[index].body, copies) == kNothing) continue;
      unchanged[rule] = copies[rule] = rule;
      has_changed = true;
    }
    for (const Expression expression : open) {
      const Kind kind = nodes_[expression].kind;
      if (copies[expression] == kNothing || kind == Kind::kMemberList) copies[expression] = kNotCopied;
    }
  }
  return unchanged;
}

// Describes a node after those that it can start with, which is possible unless one of them is the node
// itself.
void Expressions::settle(Expression expression, std::vector<uint8_t>& marks, int depth) {
  enum Mark : uint8_t { kNew, kOpen, kSettled };
  const Node& node = nodes_[expression];
  if (!node.has_rules || marks[expression] == kSettled) return;
  if (depth > kMaxExpressionDepth)
    fail(Fault::kLimit, "the grammar's rules start with one another over {} deep", kMaxExpressionDepth);

  if (node.kind == Kind::kRule) {
    const Definition& definition = definitions_[word(expression, 0)];
    if (marks[expression] == kOpen) reject("the rule \"{}\" is left-recursive", definition.name);
    marks[expression] = kOpen;
    settle(definition.body, marks, depth + 1);
  }
  for (size_t index = 0; index < node.child_count; ++index) {
    settle(word(expression, index), marks, depth + 1);
    if (node.kind == Kind::kSequence && !accepts_empty(word(expression, index))) break;
  }
  describe(expression);
  marks[expression] = kSettled;
}

Expression Expressions::close_rules(Expression root) {
  std::vector<Expression> copies = without_dead_rules();
  for (Definition& definition : definitions_) definition.body = copy(*this, definition.body, copies);
  root = copy(*this, root, copies);

  std::vector<uint8_t> marks(count());
  for (Expression expression = 0; expression < count(); ++expression) settle(expression, marks, 0);
  return root;
}

std::vector<Expression> Expressions::copies_of_rules(const Expressions& from) const {
  std::vector<Expression> copies(from.count(), kNotCopied);
  copies[kNothing] = kNothing;
  copies[kEmptyText] = kEmptyText;
  for (size_t index = 0; index < definitions_.size(); ++index)
    copies[from.definitions_[index].rule] = definitions_[index].rule;
  return copies;
}

Expressions Expressions::with_rules_only() const {
  Expressions result;
  for (const Definition& definition : definitions_) {
    const Expression rule = result.declare(definition.name);
    result.nodes_[rule].accepts_empty = accepts_empty(definition.rule);
    result.nodes_[rule].first = first_bytes(definition.rule);
  }
  std::vector<Expression> copies = result.copies_of_rules(*this);
  for (const Definition& definition : definitions_)
    result.define(copies[definition.rule], result.copy(*this, definition.body, copies));
  return result;
}

Expression Expressions::adopt(const Expressions& other, Expression expression) {
  std::vector<Expression> copies = copies_of_rules(other);
  return copy(other, expression, copies);
}

}  // namespace doppio::grammar
