#include "text/jinja/value.h"

#include <algorithm>

#include "core/error.h"
#include "formats/utf8.h"
#include "text/jinja/letters.h"

namespace doppio::jinja {
namespace {

using Type = Value::Type;

constexpr size_t kOwnWeight = sizeof(Value);
constexpr int kMaxNesting = 64;
constexpr size_t kMaxEntries = 1024;  // They are searched one by one.

constexpr const char* kTypeNames[] = {"undefined",   "none",         "a boolean",   "an integer",
                                      "a float",     "a string",     "a list",      "a tuple",
                                      "a generator", "a dictionary", "a namespace", "a function"};

MarkedText quote(const MarkedText& subject) {
  constexpr std::u32string_view kSpecial = U"\\\n\r\t";
  const bool has_only_single =
      subject.view().find('\'') != std::string::npos && subject.view().find('"') == std::string::npos;
  const char* mark = has_only_single ? "\"" : "'";
  const MarkedText escaped = subject.rewrite([&](uint32_t code, std::string_view, std::string& result) {
    if (const size_t index = kSpecial.find(code); index != kSpecial.npos) {
      result += {'\\', "\\nrt"[index]};
    } else if (is_printable(code)) {
      if (code == static_cast<uint32_t>(*mark)) result += '\\';
      append_character(result, code);
    } else {
      result += code < 0x100     ? text("\\x{:02x}", code)
                : code < 0x10000 ? text("\\u{:04x}", code)
                                 : text("\\U{:08x}", code);
    }
  });
  return mark + escaped + mark;
}

}  // namespace

struct Value::Body {
  MarkedText characters;  // Or an undefined value's name.
  bool is_markup = false;
  Values items;
  Entries entries;
  Function function;
  size_t weight = kOwnWeight;
  int depth = 0;

  void account_for(const Value& part) {
    if (part.is(Type::kNamespace)) fail(Fault::kUnsupported, "a namespace cannot be put in another value");
    weight += part.weight();
    expect_weight(weight);
    if (part.body_ != nullptr) depth = std::max(depth, part.body_->depth + 1);
    if (depth > kMaxNesting) fail(Fault::kLimit, "a value is nested more than {} deep", kMaxNesting);
  }

  void put(const Value& key, Value value) {
    account_for(value);
    for (auto& entry : entries) {
      if (entry.first != key) continue;
      weight -= std::exchange(entry.second, std::move(value)).weight();
      return;
    }
    if (entries.size() == kMaxEntries) fail(Fault::kLimit, "a dictionary has more than {} keys", kMaxEntries);
    account_for(key);
    entries.emplace_back(key, std::move(value));
  }
};

void expect_weight(size_t weight) {
  if (weight > kMaxWeight)
    fail(Fault::kLimit, "a value or the output is larger than {} MiB", kMaxWeight >> 20);
}

void append(MarkedText& target, const MarkedText& part) {
  expect_weight(target.size() + part.size());
  target += part;
}

const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name) {
  const auto found = std::ranges::find(table, name, &Builtin::name);
  return found == table.end() ? nullptr : &*found;
}

Value::Value(Type type, std::shared_ptr<Body> body) : type_(type), body_(std::move(body)) {}

Value Value::undefined(std::string name) {
  Value value = string(std::move(name));
  value.type_ = Type::kUndefined;
  return value;
}

Value Value::none() { return {Type::kNone, nullptr}; }

Value Value::boolean(bool value) {
  Value result = integer(value ? 1 : 0);
  result.type_ = Type::kBoolean;
  return result;
}

Value Value::integer(int64_t value) {
  Value result(Type::kInteger, nullptr);
  result.whole_ = value;
  return result;
}

Value Value::real(double value) {
  Value result(Type::kFloat, nullptr);
  result.real_ = value;
  return result;
}

Value Value::string(MarkedText value, bool is_markup) {
  expect_weight(value.size());
  auto body = std::make_shared<Body>();
  body->weight += value.size();
  body->characters = std::move(value);
  body->is_markup = is_markup;
  return {Type::kString, std::move(body)};
}

Value Value::list(Values items, Type type) {
  auto body = std::make_shared<Body>();
  for (const Value& item : items) body->account_for(item);
  body->items = std::move(items);
  return {type, std::move(body)};
}

Value Value::dictionary(const Entries& entries, Type type) {
  auto body = std::make_shared<Body>();
  for (const auto& [key, value] : entries) body->put(key, value);
  return {type, std::move(body)};
}

Value Value::named_tuple(const Entries& entries) {
  Value tuple = dictionary(entries, Type::kTuple);
  for (const auto& entry : entries) tuple.body_->items.push_back(entry.second);
  return tuple;
}

Value Value::function(Function function) { return Value::function(std::move(function), {}); }

Value Value::function(Function function, const Value& captured) {
  auto body = std::make_shared<Body>();
  body->account_for(captured);
  body->function = std::move(function);
  return {Type::kFunction, std::move(body)};
}

void Value::fail_expecting(std::string_view wanted) const {
  if (is(Type::kUndefined) && body_ != nullptr) reject("\"{:.100}\" is undefined", body_->characters.view());
  reject("expected {}, found {}", wanted, kTypeNames[static_cast<int>(type_)]);
}

bool Value::is_true() const {
  if (is_absent()) return false;
  if (is_number()) return as_real() != 0;
  if (is(Type::kString)) return body_->characters.size() != 0;
  if (is_sequence()) return !body_->items.empty();
  return !is(Type::kDictionary) || !body_->entries.empty();
}

bool Value::is_markup() const { return is(Type::kString) && body_->is_markup; }

int64_t Value::as_integer() const {
  if (!is_whole()) fail_expecting("an integer");
  return whole_;
}

double Value::as_real() const {
  if (!is_number()) fail_expecting("a number");
  return is_whole() ? static_cast<double>(whole_) : real_;
}

const MarkedText& Value::as_text() const {
  if (!is(Type::kString)) fail_expecting("a string");
  return body_->characters;
}

const Values& Value::as_items() const {
  if (!is_sequence()) fail_expecting("a list");
  return body_->items;
}

const Entries& Value::as_entries() const {
  if (!is(Type::kDictionary)) fail_expecting("a dictionary");
  return body_->entries;
}

const Function& Value::as_function() const {
  if (!is(Type::kFunction)) fail_expecting("a function");
  return body_->function;
}

Values Value::elements() const {
  if (is_sequence() || is(Type::kGenerator)) return body_->items;
  Values result;
  if (is(Type::kDictionary)) {
    for (const auto& entry : body_->entries) result.push_back(entry.first);
  } else if (is(Type::kString)) {
    for (std::string_view rest = as_string(); !rest.empty();) {
      const size_t size = first_character(rest).size;
      expect_weight(result.size() * kOwnWeight);
      result.push_back(string(as_text().part(rest.substr(0, size))));
      rest.remove_prefix(size);
    }
  } else if (!is(Type::kUndefined)) {
    fail_expecting("something to iterate over");
  }
  return result;
}

const Value* Value::find(const Value& key) const {
  if (body_ == nullptr) return nullptr;
  for (const auto& entry : body_->entries) {
    if (entry.first == key) return &entry.second;
  }
  return nullptr;
}

void Value::assign(const Value& key, Value value) const {
  if (!is(Type::kNamespace)) fail_expecting("a namespace");
  body_->put(key, std::move(value));
}

size_t Value::weight() const { return body_ == nullptr ? kOwnWeight : body_->weight; }

MarkedText Value::to_text() const {
  if (is(Type::kUndefined)) return {};
  return is(Type::kString) ? body_->characters : to_literal();
}

MarkedText Value::to_literal() const {
  if (is_absent()) return is(Type::kNone) ? "None" : "Undefined";
  if (is(Type::kBoolean)) return whole_ != 0 ? "True" : "False";
  if (is(Type::kInteger)) return text("{}", whole_);
  if (is(Type::kString)) return quote(body_->characters);
  if (is(Type::kFloat)) {
    const std::string digits = text("{}", real_);
    return digits.find_first_of(".en") == std::string::npos ? digits + ".0" : digits;
  }
  if (!is_sequence() && !is(Type::kDictionary)) fail_expecting("something to print");

  MarkedText parts;
  const auto add = [&](const MarkedText& part) { append(parts, parts.size() == 0 ? part : ", " + part); };
  for (const Value& item : body_->items) add(item.to_literal());
  if (is(Type::kTuple)) return "(" + parts + (body_->items.size() == 1 ? ",)" : ")");
  for (const auto& [key, value] : body_->entries) add(key.to_literal() + ": " + value.to_literal());
  return is(Type::kList) ? "[" + parts + "]" : "{" + parts + "}";
}

bool Value::operator==(const Value& other) const {
  if (is_whole() && other.is_whole()) return whole_ == other.whole_;
  if (is_number() && other.is_number()) return as_real() == other.as_real();
  if (type_ != other.type_) return false;
  if (is_absent() || body_ == other.body_) return true;
  if (is(Type::kString)) return as_string() == other.as_string();
  if (is_sequence()) return body_->items == other.body_->items;
  if (!is(Type::kDictionary) || body_->entries.size() != other.body_->entries.size()) return false;
  return std::ranges::all_of(body_->entries, [&](const auto& entry) {
    const Value* counterpart = other.find(entry.first);
    return counterpart != nullptr && *counterpart == entry.second;
  });
}

bool Value::operator<(const Value& other) const {
  if (is_whole() && other.is_whole()) return whole_ < other.whole_;
  if (is(Type::kString)) return as_string() < other.as_string();
  if (!is_sequence()) return as_real() < other.as_real();
  const Values& items = other.as_items();
  const auto [left, right] =
      std::mismatch(body_->items.begin(), body_->items.end(), items.begin(), items.end());
  return right != items.end() && (left == body_->items.end() || *left < *right);
}

Values Arguments::bind(const std::vector<std::string_view>& parameters) const {
  if (positional.size() > parameters.size()) {
    reject("expected at most {} arguments, found {}", parameters.size(), positional.size());
  }
  Values bound = positional;
  bound.resize(parameters.size());
  for (const auto& [name, value] : named) {
    const auto index = static_cast<size_t>(std::ranges::find(parameters, name) - parameters.begin());
    if (index == parameters.size() || index < positional.size())
      reject("the argument \"{}\" is not expected", name);
    bound[index] = value;
  }
  return bound;
}

}  // namespace doppio::jinja
