#include "backends/generator/source.h"

#include <bit>

#include "backends/generator/generator.h"

namespace doppio::generator {
namespace {

bool is_power_of_two(int64_t value) { return value > 0 && std::has_single_bit(static_cast<uint64_t>(value)); }

}  // namespace

Divisor::Divisor(int64_t value)
    : shift(static_cast<int>(std::bit_width(static_cast<uint64_t>(value - 1)))),
      multiplier((((int64_t{1} << shift) - value) << 32) / value + 1) {}

Expression Source::let(const Expression& expression) {
  if (const Expression* known = recall(expression.key())) return *known;
  if (expression->operands.empty() && expression->kind != Expression::kVariable) return expression;
  Expression name = variable(expression);
  remember(expression.key(), name);
  remember(name.key(), name);
  return name;
}

Expression Source::variable(const Expression& initial) {
  Expression name = new_name(initial->type);
  add({Statement::kDeclare, {name}, {initial}});
  return name;
}

void Source::assign(const Expression& target, const Expression& value, const Guard& guard) {
  add({Statement::kAssign, {target}, {value.as(target->type)}, guard});
}

void Source::open_loop(const Expression& counter, const Expression& end, const Expression& step) {
  add({Statement::kLoop, {}, {counter < end}});
  scopes_.push_back({counter, step});
}

void Source::close_loop() {
  const Scope& loop = scopes_.back();
  assign(loop.counter, loop.counter + loop.step);
  add({Statement::kEnd});
  scopes_.pop_back();
}

const Expression* Source::recall(const std::string& key) const {
  for (const Scope& scope : scopes_) {
    if (const auto match = scope.known.find(key); match != scope.known.end()) return &match->second;
  }
  return nullptr;
}

Expression Source::argument(int64_t value) {
  if (arguments_.size() == kMostNumbers) return integer(value);
  arguments_.push_back(static_cast<uint32_t>(value));
  return Expression({Expression::kArgument, Type::kUnsigned, std::ssize(arguments_) - 1});
}

Expression Source::number(int64_t value) {
  constexpr int64_t kMostSpelled = 8;
  if (std::abs(value) <= kMostSpelled || is_power_of_two(value)) return integer(value);
  Expression& name = numbers_[value];
  if (name.empty()) name = argument(value);
  return name;
}

Expression Source::quotient(const Expression& dividend, int64_t divisor) {
  if (divisor == 1) return dividend;
  if (is_power_of_two(divisor)) return let(dividend / integer(divisor));

  auto& [multiplier, shift] = divisors_[divisor];
  if (multiplier.empty()) {
    const Divisor magic(divisor);
    multiplier = argument(magic.multiplier);
    shift = argument(magic.shift);
  }
  return let((multiply_high(dividend, multiplier) + dividend) >> shift);
}

}  // namespace doppio::generator
