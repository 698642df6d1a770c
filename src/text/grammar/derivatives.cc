// Derivatives, and the searches that are made of them.
#include <algorithm>

#include "core/error.h"
#include "text/grammar/bounds.h"
#include "text/grammar/expressions.h"

namespace doppio::grammar {

// The derivative of one expression by one byte.
class Expressions::Derivation {
 public:
  Derivation(Expressions& store, uint8_t byte, bool records)
      : store_(store), number_(++store.derivation_count_), byte_(byte), records_(records) {}

  Expression of(Expression expression) {
    if (!can_start(expression)) return kNothing;
    if (store_.nodes_[expression].derivation == number_) return store_.nodes_[expression].derivative;
    if (++depth_ > kMaxExpressionDepth)
      fail(Fault::kLimit, "the grammar is nested or ambiguous over {} deep", kMaxExpressionDepth);
    const Expression result = by_kind(expression);
    --depth_;
    store_.nodes_[expression].derivation = number_;
    store_.nodes_[expression].derivative = result;
    return result;
  }

  // The bytes for which each test so far would have had the same outcome.
  const ByteSet& alike() const { return alike_; }

 private:
  Kind kind(Expression expression) const { return store_.nodes_[expression].kind; }

  bool test(const ByteSet& set) {
    const bool has = set.has(byte_);
    alike_ &= has ? set : ~set;
    return has;
  }

  bool can_start(Expression expression) {
    store_.spend(1);
    return test(store_.nodes_[expression].first);
  }

  void add_option(Expression option) {
    if (option != kNothing) store_.options_.push_back(option);
  }

  Expression take_options(size_t first) {
    const Expression result = store_.choice(std::span(store_.options_).subspan(first));
    store_.options_.resize(first);
    return result;
  }

  static uint32_t one_less(uint32_t count) { return count == 0 || count == kUnbounded ? count : count - 1; }

  Expression by_kind(Expression expression) {
    const auto word = [&](size_t index) { return store_.word(expression, index); };
    switch (kind(expression)) {
      case Kind::kBytes:
        return kEmptyText;
      case Kind::kDigits:
        return of_digits(store_.value_of<Digits>(expression));
      case Kind::kSequence:
        return of_sequence(expression);
      case Kind::kChoice:
        return of_choice(expression);
      case Kind::kRepeat:
        return store_.sequence(of(word(0)), store_.repeat(word(0), one_less(word(1)), one_less(word(2))));
      case Kind::kBoth:
        return store_.both(of(word(0)), of(word(1)));
      case Kind::kExcept:
        return store_.except(of(word(0)), of(word(1)));
      case Kind::kRule:
        return of(store_.definitions_[word(0)].body);
      case Kind::kMembers:
        return of_members(expression);
      case Kind::kDistinct:
        return of_distinct(store_.value_of<DistinctItem>(expression));
      case Kind::kFirstSpace:
        return test(ByteSet::of(' ')) ? word(0) : of(word(0));
      default:
        return kNothing;
    }
  }

  Expression of_choice(Expression expression) {
    const size_t first = store_.options_.size();
    const size_t count = store_.nodes_[expression].child_count;
    for (size_t index = 0; index < count; ++index) add_option(of(store_.word(expression, index)));
    return take_options(first);
  }

  // (a b) c turns into a (b c) first. So a parser's stack is a list, and a step touches only its top.
  Expression of_sequence(Expression rest) {
    const size_t first = store_.options_.size();
    while (kind(rest) == Kind::kSequence && can_start(rest)) {
      const Expression head = store_.word(rest, 0);
      const Expression tail = store_.word(rest, 1);
      if (kind(head) == Kind::kSequence) {
        rest = store_.sequence(store_.word(head, 0), store_.sequence(store_.word(head, 1), tail));
      } else {
        add_option(store_.sequence(of(head), tail));
        rest = store_.accepts_empty(head) ? tail : kNothing;
      }
    }
    add_option(of(rest));
    return take_options(first);
  }

  [[gnu::noinline]] Expression of_digits(Digits digits) {
    test(ByteSet::of(byte_));
    const uint64_t unit = power_of_ten(--digits.count);
    const uint64_t base = unit * (byte_ - '0');
    if (digits.high < base) return kNothing;
    if (digits.low < base) digits.low += (base - digits.low + digits.step - 1) / digits.step * digits.step;
    digits.low -= base;
    digits.high = std::min(digits.high - base, unit - 1);

    Expression rest = store_.digits(digits);
    if (digits.count == 0 || digits.count > digits.decimals) return rest;
    if (digits.count == digits.decimals) rest = store_.sequence(store_.literal("."), rest);
    return digits.low == 0 ? store_.optional(rest) : rest;
  }

  // `after` is the kMembers that is left once the member has been taken.
  void add_member(Expression derivative, std::vector<uint32_t> after, bool counts) {
    if (counts) after[1] = one_less(after[1]);
    after[2] = one_less(after[2]);
    const Expression end = store_.can_end(after) ? kEmptyText : kNothing;
    const Expression separator = store_.word(after[0], 0);
    const Expression more = store_.sequence(separator, store_.members_left(std::move(after)));
    add_option(store_.sequence(derivative, store_.choice({end, more})));
  }

  [[gnu::noinline]] Expression of_members(Expression expression) {
    const size_t first = store_.options_.size();
    std::vector<uint32_t> left = store_.words_of(expression);
    const Expression list = left[0];
    const size_t count = store_.item_count(list);
    for (size_t index = 0; index <= count; ++index) {
      uint32_t& bits = left[kMembersHeader + index / 32];
      const uint32_t bit = 1U << index % 32;
      const bool is_extra = index == count;
      const bool is_left = (bits & bit) != 0;
      if (!is_left && !is_extra) continue;

      bits &= ~bit;
      const Expression derivative = of(store_.word(list, is_extra ? 1 : kListHeader + index));
      if (derivative != kNothing) add_member(derivative, left, is_left);
      if (!store_.is_ordered(list))
        bits |= bit;
      else if (!is_extra && store_.is_required(list, index))
        break;
    }
    return take_options(first);
  }

  Expression next_item(DistinctItem item) {
    if (item.reversed == kNothing)
      return store_.sequence(item.opener, store_.bytes(ByteSet::of(kUnusedByte)));
    Expression text = kEmptyText;
    for (; kind(item.reversed) == Kind::kSequence; item.reversed = store_.word(item.reversed, 1))
      text = store_.sequence(store_.word(item.reversed, 0), text);
    const Expression unused = store_.except(item.unused, store_.sequence(item.reversed, text));
    return store_.distinct_item(
        {unused, kEmptyText, unused, item.separator, item.opener, one_less(item.min), item.max - 1});
  }

  [[gnu::noinline]] Expression of_distinct(const DistinctItem& item) {
    DistinctItem longer = item;
    longer.rest = of(item.rest);
    longer.reversed = records_ ? store_.sequence(store_.bytes(ByteSet::of(byte_)), item.reversed) : kNothing;
    const Expression within = store_.distinct_item(longer);

    const Expression separator =
        store_.accepts_empty(item.rest) && item.max > 0 ? of(item.separator) : kNothing;
    return separator == kNothing ? within
                                 : store_.choice({within, store_.sequence(separator, next_item(item))});
  }

  Expressions& store_;
  uint64_t number_;
  uint8_t byte_;
  bool records_;
  int depth_ = 0;
  ByteSet alike_ = ByteSet::all();
};

Expression Expressions::derive(Expression expression, uint8_t byte) {
  return Derivation(*this, byte, true).of(expression);
}

Expression Expressions::derive_class(Expression expression, uint8_t byte, ByteSet& alike) {
  Derivation derivation(*this, byte, false);
  const Expression result = derivation.of(expression);
  alike = derivation.alike();
  return result;
}

void Expressions::for_each_derivative(Expression expression,
                                      FunctionRef<void(Expression, const ByteSet&)> visit) {
  ByteSet done;
  first_bytes(expression).for_each([&](uint8_t byte) {
    if (done.has(byte)) return;
    ByteSet alike;
    const Expression derivative = derive_class(expression, byte, alike);
    alike &= ~done;
    done |= alike;
    if (derivative != kNothing) visit(derivative, alike);
  });
}

// A search takes derivatives too. It follows them itself, so they need no search of their own.
Expression Expressions::unless_dead(Expression expression) {
  if (nodes_[expression].liveness == Liveness::kUnknown && !is_searching_) search_for_text(expression);
  return nodes_[expression].liveness == Liveness::kDead ? kNothing : expression;
}

// Best first: the derivative whose text may be shortest, and among those the newest.
void Expressions::search_for_text(Expression start) {
  struct Visit {
    Expression expression;
    uint32_t parent;
  };
  std::vector<Visit> visits;
  std::vector<uint64_t> queue;  // A heap of each visit's priority and then its index.
  const uint32_t search = ++search_count_;
  uint32_t current = 0;
  bool has_found = false;

  const auto meet = [&](Expression expression, const ByteSet&) {
    Node& node = nodes_[expression];
    has_found |= node.accepts_empty || node.liveness == Liveness::kLive;
    if (node.search == search || node.liveness == Liveness::kDead) return;
    node.search = search;
    queue.push_back(uint64_t{~node.shortest} << 32 | visits.size());
    std::push_heap(queue.begin(), queue.end());
    visits.push_back({expression, current});
  };

  is_searching_ = true;
  meet(start, {});
  while (!has_found && !queue.empty()) {
    std::pop_heap(queue.begin(), queue.end());
    current = static_cast<uint32_t>(queue.back());
    queue.pop_back();
    for_each_derivative(visits[current].expression, meet);
  }
  is_searching_ = false;

  if (has_found) {
    for (; current != 0; current = visits[current].parent)
      nodes_[visits[current].expression].liveness = Liveness::kLive;
    nodes_[start].liveness = Liveness::kLive;
  } else {
    for (const Visit& visit : visits) nodes_[visit.expression].liveness = Liveness::kDead;
  }
}

// Counts no further than `enough`. Each prefix that is still open leads to a text of its own.
uint32_t Expressions::count_texts(Expression expression, uint32_t enough) {
  std::vector<Expression> prefixes;
  if (expression != kNothing) prefixes.push_back(expression);
  size_t texts = 0;
  size_t next = 0;
  while (next < prefixes.size() && texts + prefixes.size() - next < enough) {
    const Expression prefix = prefixes[next++];
    texts += accepts_empty(prefix);
    for_each_derivative(prefix, [&](Expression derivative, const ByteSet& alike) {
      alike.for_each([&](uint8_t) { prefixes.push_back(derivative); });
    });
  }
  return static_cast<uint32_t>(std::min<size_t>(texts + prefixes.size() - next, enough));
}

}  // namespace doppio::grammar
