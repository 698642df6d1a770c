// The body of a kernel, as a list of statements. A printer turns it into a device's language.
#pragma once

#include <map>

#include "backends/generator/expression.h"

namespace doppio::generator {

// What a kernel reports about its data. The numbers are those of every back end's kernels.
enum class DataError { kNone, kIndexOutOfRange, kDivisionByZero, kBadLength };

// Each runs only where its guard holds.
struct Statement {
  enum Kind {
    kDeclare,       // The target, with operand 0.
    kDeclareArray,  // In the block's memory. The target is its last element.
    kAssign,
    kLoad,   // Declares the targets as neighbours in a tensor, from index operand 0. Or else they are zero.
    kStore,  // The reverse, from the targets.
    kLoop,   // While operand 0 holds, the statements up to its kEnd.
    kEnd,
    kBarrier,
    kReturn,
    kReport,  // The operands: a DataError, an index, its extent, and where the node's name starts.
  };

  Kind kind;
  std::vector<Expression> targets = {};
  std::vector<Expression> operands = {};
  Guard guard = {};
  size_t tensor = 0;
  DType dtype = DType::kUndefined;
};

// Division by multiplication, after Granlund and Montgomery. For x under 2^31, x / value is
// (multiply_high(x, multiplier) + x) >> shift.
struct Divisor {
  explicit Divisor(int64_t value);

  int shift;
  int64_t multiplier;
};

class Source {
 public:
  // A variable that holds `expression` and never changes. In one scope, each expression is computed once.
  Expression let(const Expression& expression);

  // A new variable, which may be assigned to.
  Expression variable(const Expression& initial);
  void assign(const Expression& target, const Expression& value, const Guard& guard = {});

  // A name that nothing has declared yet.
  Expression new_name(Type type) { return Expression({Expression::kVariable, type, names_++}); }

  void add(Statement statement) { body_.push_back(std::move(statement)); }

  // A loop that adds `step` to the variable `counter` while it is under `end`.
  void open_loop(const Expression& counter, const Expression& end, const Expression& step = 1);
  void close_loop();

  // Anything else that holds until the scope closes. Null if the key is not there.
  const Expression* recall(const std::string& key) const;
  void remember(const std::string& key, const Expression& value) { scopes_.back().known[key] = value; }

  // Sizes are arguments, so that one compiled kernel serves many shapes. number() spells out a power of two,
  // which is worth a kernel of its own. Both wrap to 32 bits.
  Expression number(int64_t value);
  Expression argument(int64_t value);

  // Of an unsigned number under 2^31.
  Expression quotient(const Expression& dividend, int64_t divisor);

  const std::vector<Statement>& body() const { return body_; }
  const std::vector<uint32_t>& arguments() const { return arguments_; }

 private:
  struct Scope {
    Expression counter = {};
    Expression step = {};
    std::map<std::string, Expression> known = {};
  };

  std::vector<Statement> body_;
  std::vector<Scope> scopes_ = {{}};
  std::vector<uint32_t> arguments_;
  std::map<int64_t, Expression> numbers_;
  std::map<int64_t, std::pair<Expression, Expression>> divisors_;
  int names_ = 0;
};

}  // namespace doppio::generator
