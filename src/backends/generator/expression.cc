#include "backends/generator/expression.h"

#include <algorithm>
#include <bit>

#include "core/error.h"

namespace doppio::generator {
namespace {

using Node = Expression::Node;

Expression operation(std::string_view symbol, Type result, Type operands, const Expression& left,
                     const Expression& right) {
  return Expression({Expression::kOperator, result, 0, symbol, {left.as(operands), right.as(operands)}});
}

Type common_type(const Expression& left, const Expression& right) {
  return std::max({Type::kInt, left->type, right->type});
}

Expression arithmetic(std::string_view symbol, const Expression& left, const Expression& right) {
  return operation(symbol, common_type(left, right), common_type(left, right), left, right);
}

Expression comparison(std::string_view symbol, const Expression& left, const Expression& right) {
  return operation(symbol, Type::kBool, common_type(left, right), left, right);
}

Expression logic(std::string_view symbol, const Expression& left, const Expression& right) {
  return operation(symbol, Type::kBool, Type::kBool, left, right);
}

Expression prefixed(std::string_view symbol, const Expression& operand) {
  return Expression({Expression::kOperator, operand->type, 0, symbol, {operand}});
}

}  // namespace

Type register_type(DType dtype) {
  return is_floating(dtype) ? Type::kFloat : dtype == DType::kInt64 ? Type::kLong : Type::kInt;
}

bool is_storable(DType dtype) {
  using enum DType;
  constexpr DType kStorable[] = {kFloat32, kFloat16, kBfloat16, kInt64, kInt32,
                                 kInt16,   kUint16,  kInt8,     kUint8, kBool};
  return std::count(std::begin(kStorable), std::end(kStorable), dtype) != 0;
}

Expression::Expression(float value)
    : Expression(Node{kLiteral, Type::kFloat, std::bit_cast<uint32_t>(value)}) {}

Expression::Expression(Node node) {
  node.key = {'(', static_cast<char>('a' + node.kind), static_cast<char>('a' + static_cast<int>(node.type))};
  node.key.append(std::to_string(node.number)).append(node.name);
  for (const Expression& operand : node.operands) node.key += operand.key();
  node.key += ')';
  node_ = std::make_shared<const Node>(std::move(node));
}

const std::string& Expression::key() const {
  static const std::string none;
  return empty() ? none : node_->key;
}

Expression Expression::as(Type type) const {
  if (type == node_->type) return *this;
  if (type == Type::kBool) return *this != 0;
  if (node_->kind == kLiteral && node_->type != Type::kFloat && node_->number >= 0)
    return type == Type::kFloat ? Expression(static_cast<float>(node_->number))
                                : integer(node_->number, type);
  return Expression({kConversion, type, 0, {}, {*this}});
}

Expression integer(int64_t value, Type type) {
  if (type == Type::kInt) value = static_cast<int32_t>(value);
  if (type == Type::kUnsigned) value = static_cast<uint32_t>(value);
  return Expression({Expression::kLiteral, type, value});
}

Expression literal(double value, DType dtype) {
  return is_floating(dtype) ? static_cast<float>(value)
                            : integer(static_cast<int64_t>(value), register_type(dtype));
}

Expression operator+(const Expression& left, const Expression& right) { return arithmetic("+", left, right); }
Expression operator-(const Expression& left, const Expression& right) { return arithmetic("-", left, right); }
Expression operator*(const Expression& left, const Expression& right) { return arithmetic("*", left, right); }
Expression operator/(const Expression& left, const Expression& right) { return arithmetic("/", left, right); }
Expression operator&(const Expression& left, const Expression& right) { return arithmetic("&", left, right); }
Expression operator|(const Expression& left, const Expression& right) { return arithmetic("|", left, right); }
Expression operator^(const Expression& left, const Expression& right) { return arithmetic("^", left, right); }
Expression operator<<(const Expression& left, const Expression& right) {
  return arithmetic("<<", left, right);
}
Expression operator>>(const Expression& left, const Expression& right) {
  return arithmetic(">>", left, right);
}
Expression operator<(const Expression& left, const Expression& right) { return comparison("<", left, right); }
Expression operator<=(const Expression& left, const Expression& right) {
  return comparison("<=", left, right);
}
Expression operator>(const Expression& left, const Expression& right) { return comparison(">", left, right); }
Expression operator>=(const Expression& left, const Expression& right) {
  return comparison(">=", left, right);
}
Expression operator==(const Expression& left, const Expression& right) {
  return comparison("==", left, right);
}
Expression operator!=(const Expression& left, const Expression& right) {
  return comparison("!=", left, right);
}
Expression operator&&(const Expression& left, const Expression& right) { return logic("&&", left, right); }
Expression operator||(const Expression& left, const Expression& right) { return logic("||", left, right); }

Expression operator-(const Expression& operand) { return prefixed("-", operand); }
Expression operator~(const Expression& operand) { return prefixed("~", operand); }
Expression operator!(const Expression& operand) { return prefixed("!", operand.as(Type::kBool)); }

// GLSL leaves the remainder of a negative number undefined.
Expression operator%(const Expression& left, const Expression& right) {
  return common_type(left, right) == Type::kUnsigned ? arithmetic("%", left, right)
                                                     : left - left / right * right;
}

Expression select(const Expression& condition, const Expression& chosen, const Expression& otherwise) {
  if (condition.empty()) return chosen;
  const Type type = common_type(chosen, otherwise);
  return Expression({Expression::kSelection,
                     type,
                     0,
                     {},
                     {condition.as(Type::kBool), chosen.as(type), otherwise.as(type)}});
}

Expression call(std::string_view name, std::vector<Expression> operands) {
  for (Expression& operand : operands) operand = operand.as(Type::kFloat);
  return Expression({Expression::kCall, Type::kFloat, 0, name, std::move(operands)});
}

Expression multiply_high(const Expression& left, const Expression& right) {
  return Expression({Expression::kCall, Type::kUnsigned, 0, "multiply_high", {left, right}});
}

Expression is_nan(const Expression& value) {
  return value->type == Type::kFloat ? Expression({Expression::kCall, Type::kBool, 0, "is_nan", {value}})
                                     : integer(0, Type::kBool);
}

Expression wrap(const Expression& value, DType dtype) {
  const Expression whole = value.as(register_type(dtype));
  const int spare_bits = 32 - 8 * static_cast<int>(element_size(dtype));
  if (spare_bits <= 0) return whole;
  const Expression top = whole.as(Type::kUnsigned) << spare_bits;
  const bool is_signed = dtype == DType::kInt8 || dtype == DType::kInt16;
  return ((is_signed ? top.as(Type::kInt) : top) >> spare_bits).as(Type::kInt);
}

Expression larger(const Expression& left, const Expression& right) {
  return select(left > right || is_nan(left), left, right);
}

Expression smaller(const Expression& left, const Expression& right) {
  return select(left < right || is_nan(left), left, right);
}

Guard both(const Guard& left, const Guard& right) {
  if (left.empty() || left.is(right)) return right;
  return right.empty() ? left : left && right;
}

}  // namespace doppio::generator
