// Filters, tests, methods and global functions.
#include <algorithm>
#include <cmath>
#include <ctime>

#include "core/error.h"
#include "core/shape.h"
#include "formats/json.h"
#include "formats/utf8.h"
#include "llm/jinja/operators.h"
#include "llm/jinja/strings.h"

namespace doppio::llm::jinja {
namespace {

using Type = Value::Type;

Value call_string(const Value& operand, std::string_view method, const Arguments& arguments) {
  return call_string_method(operand.to_text(), method, arguments).value_or(Value());
}

Values pairs_of(const Value& dictionary) {
  Values pairs;
  for (const auto& [key, value] : dictionary.as_entries())
    pairs.push_back(Value::list({key, value}, Type::kTuple));
  return pairs;
}

// `path` may be undefined, an index, or keys joined by dots.
Value follow(Value item, const Value& path) {
  if (path.is_absent()) return item;
  if (!path.is(Type::kString)) return subscript(item, path);
  for (const Value& key : call_string(path, "split", {{Value::string(".")}}).elements()) {
    item = subscript(item, parse_number(key.as_string()).value_or(key));
  }
  return item;
}

Value sort_key(const Value& item, const Value& path, const Value& is_case_sensitive) {
  const Value key = follow(item, path);
  return key.is(Type::kString) && !is_case_sensitive.is_true() ? call_string(key, "lower", {}) : key;
}

Values sorted(const Values& items, const Value& path, const Value& is_case_sensitive, bool is_reversed) {
  Entries keyed;
  for (const Value& item : items) keyed.emplace_back(sort_key(item, path, is_case_sensitive), item);
  std::stable_sort(keyed.begin(), keyed.end(), [&](const auto& left, const auto& right) {
    return is_reversed ? right.first < left.first : left.first < right.first;
  });
  Values result;
  for (const auto& entry : keyed) result.push_back(entry.second);
  return result;
}

// Python's json.dumps().
class JsonWriter {
 public:
  explicit JsonWriter(const Values& options)
      : is_ascii_(options[0].is_true()),
        is_sorted_(options[3].is_true()),
        comma_(options[1].is_absent() ? ", " : ",") {
    if (!options[1].is_absent()) {
      indent_ =
          (options[1].is_whole() ? combine("*", Value::string(" "), options[1]) : options[1]).as_string();
    }
    if (!options[2].is_absent()) {
      comma_ = subscript(options[2], Value::integer(0)).as_string();
      colon_ = subscript(options[2], Value::integer(1)).as_string();
    }
  }

  std::string run(const Value& value) {
    write(value, 0);
    return std::move(output_);
  }

 private:
  void write(const Value& value, int depth) {
    if (value.is(Type::kString)) {
      write_string(value.as_string());
    } else if (value.is(Type::kNone) || value.is(Type::kBoolean)) {
      output_ += value.is(Type::kNone) ? "null" : value.is_true() ? "true" : "false";
    } else if (value.is_number()) {
      output_ += value.to_literal();
    } else if (value.is_sequence() || value.is(Type::kDictionary)) {
      write_collection(value, depth);
    } else {
      value.fail_expecting("something that JSON can hold");
    }
    expect_weight(output_.size());
  }

  void write_collection(const Value& value, int depth) {
    const bool is_object = value.is(Type::kDictionary);
    Values items = is_object ? pairs_of(value) : value.as_items();
    if (is_object && is_sorted_) items = sorted(items, Value::integer(0), Value::boolean(true), false);

    output_ += is_object ? '{' : '[';
    for (const Value& item : items) {
      if (&item != items.data()) output_ += comma_;
      break_line(depth + 1);
      if (is_object) {
        const Value& key = item.as_items()[0];
        write_string(key.is(Type::kString) ? key.as_string() : JsonWriter(Values(4)).run(key));
        output_ += colon_;
      }
      write(is_object ? item.as_items()[1] : item, depth + 1);
    }
    if (!items.empty()) break_line(depth);
    output_ += is_object ? '}' : ']';
  }

  void break_line(int depth) {
    if (!indent_) return;
    output_ += '\n';
    expect_weight(output_.size() + indent_->size() * depth);
    for (int level = 0; level < depth; ++level) output_ += *indent_;
  }

  void write_string(const std::string& characters) {
    const std::string quoted = quote_json(characters);
    for (std::string_view rest = quoted; !rest.empty();) {
      const Character character = first_character(rest);
      const uint32_t code = character.code;
      rest.remove_prefix(character.size);
      if (!is_ascii_ || code < 0x7F) {
        append_character(output_, code);
      } else if (code < 0x10000) {
        output_ += text("\\u{:04x}", code);
      } else {
        output_ += text("\\u{:04x}\\u{:04x}", 0xD800 + ((code - 0x10000) >> 10), 0xDC00 + (code & 0x3FF));
      }
    }
  }

  bool is_ascii_;
  bool is_sorted_;
  std::optional<std::string> indent_;
  std::string comma_;
  std::string colon_ = ": ";
  std::string output_;
};

Arguments without_first(Arguments arguments) {
  if (arguments.positional.empty()) reject("an argument is missing");
  arguments.positional.erase(arguments.positional.begin());
  return arguments;
}

// select, reject, selectattr and rejectattr.
Value choose(std::string_view name, const Value& operand, const Arguments& all) {
  const bool has_path = name.ends_with("attr");
  const Arguments rest = has_path ? without_first(all) : all;
  const Arguments test_arguments = rest.positional.empty() ? rest : without_first(rest);
  Values chosen;
  for (const Value& item : operand.is_true() ? operand.elements() : Values()) {
    const Value subject = has_path ? follow(item, all.positional[0]) : item;
    const bool passes = rest.positional.empty()
                            ? subject.is_true()
                            : apply_test(rest.positional[0].as_string(), subject, test_arguments);
    if (passes == name.starts_with("select")) chosen.push_back(item);
  }
  return Value::list(std::move(chosen), Type::kGenerator);
}

Value map(const Value& operand, const Arguments& arguments) {
  Values results;
  size_t weight = 0;
  for (const Value& item : operand.is_true() ? operand.elements() : Values()) {
    if (arguments.positional.empty()) {
      const Values bound = arguments.bind({"attribute", "default"});
      const Value found = follow(item, bound[0]);
      results.push_back(found.is(Type::kUndefined) && !bound[1].is_absent() ? bound[1] : found);
    } else {
      const std::string& filter = arguments.positional[0].as_string();
      if (filter == "map") fail(Fault::kUnsupported, "mapping \"map\" is not supported");
      results.push_back(apply_filter(filter, item, without_first(arguments)));
    }
    expect_weight(weight += results.back().weight());
  }
  return Value::list(std::move(results), Type::kGenerator);
}

Value join(const Value& operand, const Values& bound) {
  Values parts;
  for (const Value& item : operand.elements())
    parts.push_back(Value::string(follow(item, bound[1]).to_text()));
  return call_string(bound[0], "join", {{Value::list(std::move(parts))}});
}

Value unique(const Value& operand, const Values& bound) {
  const Value seen = Value::dictionary({}, Type::kNamespace);
  Values kept;
  for (const Value& item : operand.elements()) {
    const Value key = sort_key(item, bound[1], bound[0]);
    if (seen.find(key) != nullptr) continue;
    seen.assign(key, {});
    kept.push_back(item);
  }
  return Value::list(std::move(kept), Type::kGenerator);
}

Value indent(const Value& operand, const Values& bound) {
  const Value width = bound[0].is_absent() ? Value::integer(4) : bound[0];
  const std::string margin = (width.is_whole() ? combine("*", Value::string(" "), width) : width).as_string();
  const Values lines =
      call_string(Value::string(operand.as_string()), "split", {{Value::string("\n")}}).as_items();
  std::string result;
  for (const Value& line : lines) {
    const bool is_first = &line == lines.data();
    if (!is_first) result += '\n';
    if (is_first ? bound[1].is_true() : line.is_true() || bound[2].is_true()) result += margin;
    result += line.as_string();
    expect_weight(result.size());
  }
  return Value::string(std::move(result));
}

Value to_number(const Value& operand, bool is_whole, const Value& fallback) {
  constexpr double kLargest = 9e18;
  if (operand.is(Type::kUndefined)) operand.fail_expecting("a number");
  const Value number = operand.is(Type::kString)
                           ? parse_number(strip(operand.as_string(), Side::kBoth)).value_or(Value())
                           : operand;
  if (!number.is_number())
    return !fallback.is(Type::kUndefined) ? fallback : is_whole ? Value::integer(0) : Value::real(0);
  if (!is_whole) return Value::real(number.as_real());
  if (number.is_whole()) return Value::integer(number.as_integer());
  if (!(std::abs(number.as_real()) < kLargest)) reject("{} is too large for an integer", number.as_real());
  return Value::integer(static_cast<int64_t>(number.as_real()));
}

// Unlike the method, the filter starts a word only after white space, a hyphen or a bracket.
Value title(const Value& operand) {
  std::string result;
  bool starts_word = true;
  for (const Value& character : Value::string(operand.to_text()).elements()) {
    result += call_string(character, starts_word ? "upper" : "lower", {}).as_string();
    starts_word = strip(character.as_string(), Side::kLeft).empty() ||
                  character.as_string().find_first_of("-({[<") == 0;
  }
  return Value::string(std::move(result));
}

int64_t length_of(const Value& operand) {
  if (operand.is(Type::kString)) return count_characters(operand.as_string());
  if (operand.is(Type::kDictionary)) return std::ssize(operand.as_entries());
  return operand.is(Type::kUndefined) ? 0 : std::ssize(operand.as_items());
}

std::optional<Value> apply_plain_filter(std::string_view name, const Value& operand) {
  if (name == "length" || name == "count") return Value::integer(length_of(operand));
  if (name == "string" || name == "safe") return Value::string(operand.to_text());
  if (name == "title") return title(operand);
  if (name == "list") return Value::list(operand.elements());
  if (name == "abs") return combine("*", operand, Value::integer(operand.as_real() < 0 ? -1 : 1));
  if (name == "items")
    return Value::list(operand.is(Type::kUndefined) ? Values() : pairs_of(operand), Type::kGenerator);
  if (name == "first" || name == "last") {
    const Values items = operand.elements();
    return items.empty()     ? Value::undefined(text("the {} item", name))
           : name == "first" ? items.front()
                             : items.back();
  }
  if (name == "reverse") {
    if (operand.is(Type::kString)) return slice(operand, Value::none(), Value::none(), Value::integer(-1));
    const Values items = operand.elements();
    return Value::list({items.rbegin(), items.rend()},
                       operand.is(Type::kGenerator) ? Type::kList : Type::kGenerator);
  }
  return std::nullopt;
}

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
  return std::nullopt;
}

Entries entries_of(const Arguments& arguments) {
  const Value source = Arguments{arguments.positional}.bind({"mapping"})[0];
  Entries entries = source.is(Type::kUndefined) ? Entries() : source.as_entries();
  for (const auto& [name, value] : arguments.named) entries.emplace_back(Value::string(name), value);
  return entries;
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
  const std::string pattern = arguments.bind({"format"})[0].as_string();
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);

  // The names of months must be English, whichever locale the host has set.
  static const locale_t kPlain = newlocale(LC_ALL_MASK, "C", nullptr);
  char buffer[256];
  const size_t size = strftime_l(buffer, sizeof buffer, pattern.c_str(), &local, kPlain);
  if (size == 0 && !pattern.empty()) fail(Fault::kLimit, "a date is longer than {} bytes", sizeof buffer - 1);
  return Value::string(replace_invalid({buffer, size}));
}

}  // namespace

Value apply_filter(std::string_view name, const Value& operand, const Arguments& arguments) {
  if (name == "default" || name == "d") {
    const Values bound = arguments.bind({"default_value", "boolean"});
    if (!operand.is(Type::kUndefined) && (operand.is_true() || !bound[1].is_true())) return operand;
    return arguments.positional.empty() && bound[0].is(Type::kUndefined) ? Value::string("") : bound[0];
  }
  if (name == "upper" || name == "lower" || name == "capitalize" || name == "replace") {
    return call_string(operand, name, arguments);
  }
  if (name == "trim") return call_string(operand, "strip", arguments);
  if (name == "tojson") {
    return Value::string(
        JsonWriter(arguments.bind({"ensure_ascii", "indent", "separators", "sort_keys"})).run(operand));
  }
  if (name == "select" || name == "reject" || name == "selectattr" || name == "rejectattr") {
    return choose(name, operand, arguments);
  }
  if (name == "map") return map(operand, arguments);
  if (name == "join") return join(operand, arguments.bind({"d", "attribute"}));
  if (name == "unique") return unique(operand, arguments.bind({"case_sensitive", "attribute"}));
  if (name == "indent") return indent(operand, arguments.bind({"width", "first", "blank"}));
  if (name == "int" || name == "float")
    return to_number(operand, name == "int", arguments.bind({"default"})[0]);
  if (name == "sort") {
    const Values bound = arguments.bind({"reverse", "case_sensitive", "attribute"});
    return Value::list(sorted(operand.elements(), bound[2], bound[1], bound[0].is_true()));
  }
  if (name == "dictsort") {
    const Values bound = arguments.bind({"case_sensitive", "by", "reverse"});
    const Value column = Value::integer(bound[1].to_text() == "value" ? 1 : 0);
    return Value::list(sorted(pairs_of(operand), column, bound[0], bound[2].is_true()));
  }
  if (name == "min" || name == "max") {
    const Values bound = arguments.bind({"case_sensitive", "attribute"});
    return apply_filter("first", Value::list(sorted(operand.elements(), bound[1], bound[0], name == "max")),
                        {});
  }

  const std::optional<Value> result = apply_plain_filter(name, operand);
  if (!result) fail(Fault::kUnsupported, "the filter \"{:.40}\" is not supported", name);
  arguments.bind({});
  return *result;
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

Value call_method(const Value& object, const std::string& name, const Arguments& arguments) {
  if (object.is(Type::kString)) {
    if (std::optional<Value> result = call_string_method(object.as_string(), name, arguments)) return *result;
  }
  if (object.is(Type::kDictionary) && name == "get") {
    const Values bound = arguments.bind({"key", "default"});
    const Value* found = object.find(bound[0]);
    return found != nullptr ? *found : arguments.positional.size() > 1 ? bound[1] : Value::none();
  }
  if (object.is(Type::kDictionary) && (name == "items" || name == "keys" || name == "values")) {
    arguments.bind({});
    Values items = pairs_of(object);
    if (name != "items") {
      for (Value& item : items) item = Value(item.as_items()[name == "keys" ? 0 : 1]);
    }
    return Value::list(std::move(items));
  }
  const Value member = subscript(object, Value::string(name));
  if (!member.is(Type::kFunction))
    fail(Fault::kUnsupported, "the method \"{:.40}\" is not supported here", name);
  return member.as_function()(arguments);
}

Value find_global(const std::string& name) {
  if (name == "range") return Value::function(range);
  if (name == "strftime_now") return Value::function(format_now);
  if (name == "dict" || name == "namespace") {
    const Type type = name == "dict" ? Type::kDictionary : Type::kNamespace;
    return Value::function(
        [type](const Arguments& arguments) { return Value::dictionary(entries_of(arguments), type); });
  }
  if (name == "raise_exception") {
    return Value::function([](const Arguments& arguments) -> Value {
      reject("it refuses the conversation: {}", arguments.bind({"message"})[0].to_text());
    });
  }
  return Value::undefined(name);
}

}  // namespace doppio::llm::jinja
