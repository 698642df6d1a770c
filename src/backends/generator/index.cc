#include "backends/generator/index.h"

#include <algorithm>
#include <numeric>

#include "core/error.h"

namespace doppio::generator {
namespace {

// The index as factor x scaled + rest, with the largest factor that divides `multiple` and the coefficients.
struct Factored {
  Factored(const Index& index, int64_t multiple) : factor(multiple) {
    for (const auto& [unknown, coefficient] : index.terms) factor = std::gcd(factor, coefficient);
    rest = (index.constant % factor + factor) % factor;
    scaled.constant = (index.constant - rest) / factor;
    for (const auto& [unknown, coefficient] : index.terms) scaled.terms[unknown] = coefficient / factor;
  }

  int64_t factor;
  Index scaled;
  int64_t rest = 0;
};

}  // namespace

Index operator+(Index left, const Index& right) {
  left.constant += right.constant;
  for (const auto& [unknown, coefficient] : right.terms) {
    if ((left.terms[unknown] += coefficient) == 0) left.terms.erase(unknown);
  }
  return left;
}

Index operator*(Index left, int64_t factor) {
  if (factor == 0) return {};
  left.constant *= factor;
  for (auto& [unknown, coefficient] : left.terms) coefficient *= factor;
  return left;
}

Index Indices::add(const Unknown& unknown) {
  if (unknown.range <= 1) return {};
  const auto [entry, is_new] = numbers_.try_emplace(unknown, unknowns_.size());
  if (is_new) unknowns_.push_back(unknown);
  Index index;
  index.terms[entry->second] = 1;
  return index;
}

Index Indices::unknown(const Expression& variable, int64_t range) {
  variables_[variable.key()] = variable;
  return add({range, variable.key()});
}

std::pair<int64_t, int64_t> Indices::bounds(const Index& index) const {
  std::pair<int64_t, int64_t> result = {index.constant, index.constant};
  for (const auto& [unknown, coefficient] : index.terms) {
    (coefficient < 0 ? result.first : result.second) += coefficient * (unknowns_[unknown].range - 1);
  }
  return result;
}

// Digits of a digit are digits of its source, so that two ways to one coordinate meet.
Indices::Division Indices::split(int unknown, int64_t divisor) {
  Unknown whole = unknowns_[unknown];
  if (!whole.name.empty() || whole.modulus % divisor != 0) {
    Index itself;
    itself.terms[unknown] = 1;
    whole = {.range = whole.range, .source = itself};
  }
  return {add({ceil_div(whole.range, divisor),
               {},
               whole.source,
               whole.divisor * divisor,
               whole.modulus / divisor}),
          add({divisor, {}, whole.source, whole.divisor, divisor})};
}

Indices::Division Indices::divide_opaquely(const Index& index, int64_t divisor) {
  const Factored parts(index, divisor);
  const int64_t reduced = divisor / parts.factor;
  if (reduced == 1) return {parts.scaled, parts.rest};
  return {add({bounds(parts.scaled).second / reduced + 1, {}, parts.scaled, reduced}),
          add({reduced, {}, parts.scaled, 1, reduced}) * parts.factor + parts.rest};
}

Indices::Division Indices::divide(const Index& index, int64_t divisor) {
  // The whole is never negative, but a part of it might be.
  if (bounds(index).first < 0 ||
      std::ranges::any_of(index.terms, [](const auto& term) { return term.second < 0; })) {
    return divide_opaquely(index, divisor);
  }

  Index whole = index.constant / divisor;
  Index rest = index.constant % divisor;
  for (const auto& [unknown, coefficient] : index.terms) {
    (coefficient % divisor == 0 ? whole.terms[unknown] : rest.terms[unknown]) =
        coefficient % divisor == 0 ? coefficient / divisor : coefficient;
  }

  Division exact = {whole, rest.constant};
  for (const auto& [unknown, coefficient] : rest.terms) {
    if (divisor % coefficient == 0 && unknowns_[unknown].range > divisor / coefficient) {
      const Division digits = split(unknown, divisor / coefficient);
      exact = {exact.quotient + digits.quotient, exact.remainder + digits.remainder * coefficient};
    } else {
      Index term;
      term.terms[unknown] = coefficient;
      exact.remainder = exact.remainder + term;
    }
  }
  if (bounds(exact.remainder).second < divisor) return exact;

  const Division opaque = divide_opaquely(rest, divisor);
  return {whole + opaque.quotient, opaque.remainder};
}

std::vector<Index> Indices::coordinates(Index flat, const Shape& shape) {
  std::vector<Index> result(shape.size());
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] == 1) continue;
    if (element_count(shape, 0, static_cast<int>(axis)) == 1) {
      result[axis] = flat;
      break;
    }
    const Division parts = divide(flat, shape[axis]);
    result[axis] = parts.remainder;
    flat = parts.quotient;
  }
  return result;
}

Index Indices::offset(const Index& flat, const Shape& shape, const Integers& strides) {
  // Axes that continue each other need no division between them.
  Shape sizes;
  Integers steps;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    if (!sizes.empty() && steps.back() == strides[axis] * shape[axis]) {
      sizes.back() *= shape[axis];
      steps.back() = strides[axis];
    } else {
      sizes.push_back(shape[axis]);
      steps.push_back(strides[axis]);
    }
  }

  Index sum;
  const std::vector<Index> position = coordinates(flat, sizes);
  for (size_t axis = 0; axis < sizes.size(); ++axis) sum = sum + position[axis] * steps[axis];
  return sum;
}

Place Indices::within(const Index& index, int64_t size) {
  const auto [least, most] = bounds(index);
  if (least >= 0 && most < size) return {index};

  // Neighbours then share one test, and stay neighbours.
  const Factored parts(index, size);
  const Expression scaled = spell(parts.scaled);
  return {unknown(scaled, size / parts.factor) * parts.factor + parts.rest,
          source_.let(scaled < source_.number(size / parts.factor))};
}

Expression Indices::spell(const Unknown& unknown) {
  if (!unknown.name.empty()) return variables_.at(unknown.name);
  Expression digits = source_.quotient(spell(unknown.source), unknown.divisor);
  if (unknown.modulus == 0) return digits;
  const Expression higher = source_.quotient(digits, unknown.modulus);
  return source_.let(digits - higher * source_.number(unknown.modulus));
}

Expression Indices::spell(const Index& index) {
  Expression sum;
  for (const auto& [unknown, coefficient] : index.terms) {
    Expression term = spell(Unknown(unknowns_[unknown]));
    if (coefficient != 1) term = term * source_.number(coefficient);
    sum = sum.empty() ? term : sum + term;
  }
  if (sum.empty()) return source_.number(index.constant);
  if (!sum->operands.empty()) sum = source_.let(sum);

  // Neighbours differ in their last bits, which should not take an argument each.
  constexpr int64_t kLowBits = 7;
  const int64_t low = index.constant & kLowBits;
  if (index.constant != low) sum = source_.let(sum + source_.number(index.constant - low));
  return low == 0 ? sum : source_.let(sum + integer(low));
}

}  // namespace doppio::generator
