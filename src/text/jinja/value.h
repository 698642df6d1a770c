// The values of a template, which behave as Python's do.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "text/marked_text.h"

namespace doppio::jinja {

// No value weighs more, and no template writes more.
constexpr size_t kMaxWeight = size_t{16} << 20;

class Value;
struct Arguments;

using Values = std::vector<Value>;
using Entries = std::vector<std::pair<Value, Value>>;
using Function = std::function<Value(const Arguments&)>;

// Copies are cheap. Only a namespace can change, and nothing may contain one, so values form no cycles.
class Value {
 public:
  enum class Type {
    kUndefined,
    kNone,
    kBoolean,
    kInteger,
    kFloat,
    kString,
    kList,
    kTuple,
    kGenerator,  // What `map` and `select` give: true even if it is empty, and with no length.
    kDictionary,
    kNamespace,
    kFunction,
  };

  Value() = default;

  static Value undefined(std::string name);
  static Value none();
  static Value boolean(bool value);
  static Value integer(int64_t value);
  static Value real(double value);
  static Value string(MarkedText value, bool is_markup = false);
  static Value list(Values items, Type type = Type::kList);
  static Value dictionary(const Entries& entries, Type type = Type::kDictionary);
  static Value named_tuple(const Entries& entries);
  static Value function(Function function);
  static Value function(Function function, const Value& captured);  // Which then counts as a part of it.

  Type type() const { return type_; }
  bool is(Type type) const { return type_ == type; }
  bool is_whole() const { return is(Type::kBoolean) || is(Type::kInteger); }
  bool is_number() const { return is_whole() || is(Type::kFloat); }
  bool is_sequence() const { return is(Type::kList) || is(Type::kTuple); }
  bool is_absent() const { return is(Type::kUndefined) || is(Type::kNone); }
  bool is_true() const;
  bool is_markup() const;  // A string that `safe` or `escape` gave, which escapes what is added to it.

  // These fail on another type.
  int64_t as_integer() const;
  double as_real() const;
  const MarkedText& as_text() const;
  const std::string& as_string() const { return as_text().string(); }
  const Values& as_items() const;
  const Entries& as_entries() const;
  const Function& as_function() const;

  // What a loop visits: items, keys or characters.
  Values elements() const;

  const Value* find(const Value& key) const;         // By key or name; null if it is absent.
  void assign(const Value& key, Value value) const;  // In a namespace.

  // Roughly the bytes that it would take if nothing were shared, which bounds the work of reading it.
  size_t weight() const;

  MarkedText to_text() const;     // str()
  MarkedText to_literal() const;  // repr()

  bool operator==(const Value& other) const;
  bool operator<(const Value& other) const;

  [[noreturn]] void fail_expecting(std::string_view wanted) const;

 private:
  struct Body;

  Value(Type type, std::shared_ptr<Body> body);

  Type type_ = Type::kUndefined;
  int64_t whole_ = 0;
  double real_ = 0;
  std::shared_ptr<Body> body_;
};

struct Arguments {
  Values positional;
  std::vector<std::pair<std::string, Value>> named = {};

  // A value for each of these parameters, undefined where none was given. Fails on any other argument.
  Values bind(const std::vector<std::string_view>& parameters) const;
};

// An entry of a table of filters or methods.
struct Builtin {
  std::string_view name;
  std::vector<std::string_view> parameters;
  Value (*apply)(const Value& subject, const Values& bound);
};

// Null if there is none of that name.
const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name);

// Fails if a value or an output would weigh this much. Call it before allocating.
void expect_weight(size_t weight);

// `target += part`, within that limit.
void append(MarkedText& target, const MarkedText& part);

}  // namespace doppio::jinja
