// Typed expressions, from which the recipes build a kernel. Operators promote their operands as C's do, but
// every conversion becomes a node, so a printer needs no rules of its own.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/dtype.h"

namespace doppio::generator {

// In the order of promotion.
enum class Type { kBool, kInt, kUnsigned, kLong, kUnsignedLong, kFloat };

// What a tensor's elements are computed in: kInt, kLong or kFloat.
Type register_type(DType dtype);

// Whether generated kernels take it.
bool is_storable(DType dtype);

class Expression {
 public:
  enum Kind {
    kLiteral,   // `number`, or the bits of a float.
    kVariable,  // With this `number`.
    kArgument,  // The launch's `number`th.
    kThread,    // Within its block.
    kBlock,
    kConversion,
    kOperator,  // Spelled `name` in C, with one or two operands.
    kSelection,
    kCall,     // Of C's function `name`, or one of those below.
    kShuffle,  // Operand 0 in the thread whose number differs by the bits of `number`.
    kElement,  // Of the shared array `number`.
  };

  struct Node {
    Kind kind;
    Type type;
    int64_t number = 0;
    std::string_view name = {};
    std::vector<Expression> operands = {};
    std::string key = {};  // Equal for equal expressions.
  };

  Expression() = default;  // None.
  Expression(int value) : Expression(Node{kLiteral, Type::kInt, value}) {}
  Expression(float value);
  explicit Expression(Node node);

  bool empty() const { return node_ == nullptr; }
  const Node* operator->() const { return node_.get(); }
  const std::string& key() const;
  bool is(const Expression& other) const { return key() == other.key(); }

  Expression as(Type type) const;

 private:
  std::shared_ptr<const Node> node_;
};

// An integer of any type. It wraps.
Expression integer(int64_t value, Type type = Type::kUnsigned);

// In the register type of `dtype`.
Expression literal(double value, DType dtype);

Expression operator+(const Expression& left, const Expression& right);
Expression operator-(const Expression& left, const Expression& right);
Expression operator*(const Expression& left, const Expression& right);
Expression operator/(const Expression& left, const Expression& right);
Expression operator%(const Expression& left, const Expression& right);
Expression operator&(const Expression& left, const Expression& right);
Expression operator|(const Expression& left, const Expression& right);
Expression operator^(const Expression& left, const Expression& right);
Expression operator<<(const Expression& left, const Expression& right);
Expression operator>>(const Expression& left, const Expression& right);
Expression operator<(const Expression& left, const Expression& right);
Expression operator<=(const Expression& left, const Expression& right);
Expression operator>(const Expression& left, const Expression& right);
Expression operator>=(const Expression& left, const Expression& right);
Expression operator==(const Expression& left, const Expression& right);
Expression operator!=(const Expression& left, const Expression& right);
Expression operator&&(const Expression& left, const Expression& right);
Expression operator||(const Expression& left, const Expression& right);
Expression operator-(const Expression& operand);
Expression operator~(const Expression& operand);
Expression operator!(const Expression& operand);

// Only the chosen side is evaluated. With no condition, it is the first.
Expression select(const Expression& condition, const Expression& chosen, const Expression& otherwise);

// A function from floats to a float: C's, or round_f16 or round_bf16.
Expression call(std::string_view name, std::vector<Expression> operands);

// The high half of the product of two unsigned numbers.
Expression multiply_high(const Expression& left, const Expression& right);

Expression is_nan(const Expression& value);

// An integer, cut to the bits of `dtype`, in its register type.
Expression wrap(const Expression& value, DType dtype);

// These keep a NaN, unlike fmax() and fmin().
Expression larger(const Expression& left, const Expression& right);
Expression smaller(const Expression& left, const Expression& right);

// A condition, or none for "always".
using Guard = Expression;

Guard both(const Guard& left, const Guard& right);

}  // namespace doppio::generator
