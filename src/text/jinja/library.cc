// Tests, methods and global functions.
#include "text/jinja/library.h"

#include <algorithm>
#include <ctime>

#include "core/error.h"
#include "core/shape.h"
#include "formats/utf8.h"
#include "text/jinja/formatting.h"
#include "text/jinja/letters.h"
#include "text/jinja/operators.h"

namespace doppio::jinja {
namespace {

using Type = Value::Type;

std::optional<bool> apply_plain_test(std::string_view name, const Value& operand) {
  constexpr std::pair<std::string_view, Type> kTypes[] = {
      {"undefined", Type::kUndefined}, {"none", Type::kNone},   {"boolean", Type::kBoolean},
      {"integer", Type::kInteger},     {"float", Type::kFloat}, {"string", Type::kString},
      {"mapping", Type::kDictionary}};
  for (const auto& [known, type] : kTypes) {
    if (name == known) return operand.is(type);
  }
  const bool has_items = operand.is_sequence() || operand.is(Type::kString) ||
                         operand.is(Type::kDictionary) || operand.is(Type::kUndefined);
  if (name == "defined") return !operand.is(Type::kUndefined);
  if (name == "number") return operand.is_number();
  if (name == "sequence") return has_items;
  if (name == "iterable") return has_items || operand.is(Type::kGenerator);
  if (name == "callable") return operand.is(Type::kFunction) || operand.is(Type::kUndefined);
  if (name == "true" || name == "false")
    return operand.is(Type::kBoolean) && operand.is_true() == (name == "true");
  if (name == "odd" || name == "even") return (operand.as_integer() % 2 != 0) == (name == "odd");
  if (name == "lower" || name == "upper")
    return has_case(operand.to_text(), name == "lower" ? Case::kLower : Case::kUpper);
  if (name == "escaped") return operand.is_markup();
  return std::nullopt;
}

template <size_t kColumn>
Value column_of(const Value& dictionary, const Values&) {
  Values items = pairs_of(dictionary);
  for (Value& item : items) item = Value(item.as_items()[kColumn]);
  return Value::list(std::move(items));
}

Value index_of(const Value& sequence, const Values& bound) {
  const auto found = std::ranges::find(sequence.as_items(), bound[0]);
  if (found == sequence.as_items().end()) reject("the value is not in the list");
  return Value::integer(found - sequence.as_items().begin());
}

// Those that would change a value are not among them, as in Jinja's immutable sandbox.
std::span<const Builtin> methods_of(const Value& object) {
  using Bound = const Values&;
  static const Builtin kDictionary[] = {
      {"copy", {}, [](const Value& self, Bound) { return self; }},
      {"items", {}, [](const Value& self, Bound) { return Value::list(pairs_of(self)); }},
      {"keys", {}, column_of<0>},
      {"values", {}, column_of<1>},
  };
  static const Builtin kSequence[] = {
      {"copy", {}, [](const Value& self, Bound) { return self; }},
      {"count",
       {"value"},
       [](const Value& self, Bound bound) {
         return Value::integer(std::ranges::count(self.as_items(), bound[0]));
       }},
      {"index", {"value"}, index_of},
  };
  if (object.is(Type::kString)) return string_methods();
  if (object.is(Type::kDictionary)) return kDictionary;
  return object.is_sequence() ? kSequence : std::span<const Builtin>();
}

Value get_entry(const Value& dictionary, const Arguments& arguments) {
  const Values bound = arguments.bind({"key", "default"});
  const Value* found = dictionary.find(bound[0]);
  return found != nullptr ? *found : arguments.positional.size() > 1 ? bound[1] : Value::none();
}

// From a dictionary or from pairs, and from keywords.
Entries entries_of(const Arguments& arguments) {
  const Value source = Arguments{arguments.positional}.bind({"mapping"})[0];
  constexpr size_t kMostPairs = 4096;  // Each is searched for among the others.
  Entries entries;
  for (const Value& pair : source.is(Type::kDictionary) ? pairs_of(source) : source.elements()) {
    if (pair.as_items().size() != 2)
      reject("expected a key and a value, found {} items", pair.as_items().size());
    if (entries.size() == kMostPairs)
      fail(Fault::kLimit, "a dictionary is made of over {} pairs", kMostPairs);
    entries.emplace_back(pair.as_items()[0], pair.as_items()[1]);
  }
  for (const auto& [name, value] : arguments.named) entries.emplace_back(Value::string(name), value);
  return entries;
}

// A function that gives nothing when it is first called, and then the separator.
Value make_joiner(const Arguments& arguments) {
  const Value given = arguments.bind({"sep"})[0];
  const Value separator = given.is_absent() ? Value::string(", ") : given;
  const auto next = [separator, was_called = std::make_shared<bool>()](const Arguments&) {
    return std::exchange(*was_called, true) ? separator : Value::string("");
  };
  return Value::function(next, separator);
}

Value range(const Arguments& arguments) {
  constexpr size_t kLongest = 100000;  // As in Jinja's sandbox.
  const Values bound = arguments.bind({"start", "stop", "step"});
  const bool has_start = !bound[1].is(Type::kUndefined);
  const int64_t stop = bound[has_start ? 1 : 0].as_integer();
  const int64_t step = bound[2].is(Type::kUndefined) ? 1 : bound[2].as_integer();
  if (step == 0) reject("a range's step is zero");
  Values numbers;
  for (int64_t number = has_start ? bound[0].as_integer() : 0; step > 0 ? number < stop : number > stop;
       number = checked_add(number, step)) {
    if (numbers.size() == kLongest) fail(Fault::kLimit, "a range has more than {} numbers", kLongest);
    numbers.push_back(Value::integer(number));
  }
  return Value::list(std::move(numbers));
}

Value format_now(const Arguments& arguments) {
  const MarkedText pattern = arguments.bind({"format"})[0].as_text();
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);

  // The names of months must be English, whichever locale the host has set.
  static const locale_t kPlain = newlocale(LC_ALL_MASK, "C", nullptr);
  char buffer[256];
  const size_t size = strftime_l(buffer, sizeof buffer, pattern.string().c_str(), &local, kPlain);
  if (size == 0 && pattern.size() != 0)
    fail(Fault::kLimit, "a date is longer than {} bytes", sizeof buffer - 1);
  return Value::string({replace_invalid({buffer, size}), pattern.quotes_any(pattern.view())});
}

}  // namespace

Values pairs_of(const Value& dictionary) {
  Values pairs;
  for (const auto& [key, value] : dictionary.as_entries())
    pairs.push_back(Value::list({key, value}, Type::kTuple));
  return pairs;
}

bool apply_test(std::string_view name, const Value& operand, const Arguments& arguments) {
  constexpr std::pair<std::string_view, std::string_view> kComparisons[] = {
      {"eq", "=="}, {"equalto", "=="}, {"ne", "!="},         {"lt", "<"},  {"lessthan", "<"},
      {"le", "<="}, {"gt", ">"},       {"greaterthan", ">"}, {"ge", ">="}, {"in", "in"}};
  if (const std::optional<bool> result = apply_plain_test(name, operand)) {
    arguments.bind({});
    return *result;
  }
  const Value other = arguments.bind({"other"})[0];
  for (const auto& [word, symbol] : kComparisons) {
    if (name == word || name == symbol) return compare(symbol, operand, other);
  }
  if (name == "divisibleby") return !combine("%", operand, other).is_true();
  if (name == "sameas" && (other.is(Type::kNone) || other.is(Type::kBoolean))) {
    return operand.type() == other.type() && operand == other;
  }
  fail(Fault::kUnsupported, "the test \"{:.40}\" is not supported", name);
}

Value find_method(const Value& object, std::string_view name) {
  const auto bind = [&](auto apply) {
    return Value::function([object, apply](const Arguments& arguments) { return apply(object, arguments); },
                           object);
  };
  if (object.is(Type::kString) && name == "format") return bind(format_braces);
  if (object.is(Type::kDictionary) && name == "get") return bind(get_entry);
  const Builtin* method = find_builtin(methods_of(object), name);
  if (method == nullptr) return Value::undefined(std::string(name));
  return bind([method](const Value& self, const Arguments& arguments) {
    return method->apply(self, arguments.bind(method->parameters));
  });
}

Value find_global(const std::string& name) {
  if (name == "range") return Value::function(range);
  if (name == "joiner") return Value::function(make_joiner);
  if (name == "strftime_now") return Value::function(format_now);
  if (name == "dict" || name == "namespace") {
    const Type type = name == "dict" ? Type::kDictionary : Type::kNamespace;
    return Value::function(
        [type](const Arguments& arguments) { return Value::dictionary(entries_of(arguments), type); });
  }
  if (name == "raise_exception") {
    return Value::function([](const Arguments& arguments) -> Value {
      reject("it refuses the conversation: {}", arguments.bind({"message"})[0].to_text().view());
    });
  }
  return Value::undefined(name);
}

}  // namespace doppio::jinja
