#include "text/jinja/operators.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "core/shape.h"
#include "formats/utf8.h"
#include "text/jinja/formatting.h"
#include "text/jinja/library.h"
#include "text/jinja/strings.h"

namespace doppio::jinja {
namespace {

using Type = Value::Type;

int64_t power(int64_t base, int64_t exponent) {
  if (exponent == 0) return 1;
  const int64_t root = power(base, exponent / 2);
  return checked_multiply(checked_multiply(root, root), exponent % 2 == 1 ? base : 1);
}

// Python's quotients round down, so a remainder has the divisor's sign.
int64_t combine_integers(std::string_view symbol, int64_t left, int64_t right) {
  if (symbol == "+") return checked_add(left, right);
  if (symbol == "-") return checked_add(left, checked_multiply(right, -1));
  if (symbol == "*") return checked_multiply(left, right);
  if (symbol == "**") return power(left, right);
  if (right == -1) return symbol == "%" ? 0 : checked_multiply(left, -1);
  const bool rounds = left % right != 0 && (left < 0) != (right < 0);
  return symbol == "%" ? left % right + (rounds ? right : 0) : left / right - (rounds ? 1 : 0);
}

double combine_reals(std::string_view symbol, double left, double right) {
  if (symbol == "+") return left + right;
  if (symbol == "-") return left - right;
  if (symbol == "*") return left * right;
  if (symbol == "**") return std::pow(left, right);
  if (symbol == "/") return left / right;
  double remainder = std::fmod(left, right);
  if (remainder != 0 && (remainder < 0) != (right < 0)) remainder += right;
  return symbol == "%" ? remainder : std::round((left - remainder) / right);
}

Value multiply(const Value& pattern, int64_t times) {
  if (pattern.is(Type::kString)) return Value::string(repeat(pattern.as_text(), times), pattern.is_markup());
  const auto count =
      static_cast<size_t>(pattern.is_true() ? std::clamp<int64_t>(times, 0, kMaxWeight + 1) : 0);
  expect_weight(count * (pattern.weight() - sizeof(Value)));
  Values items;
  for (size_t index = 0; index < count; ++index) {
    items.insert(items.end(), pattern.as_items().begin(), pattern.as_items().end());
  }
  return Value::list(std::move(items), pattern.type());
}

Value concatenate(const Value& left, const Value& right) {
  const MarkedText& second = right.as_text();
  if (!left.is_markup() && !right.is_markup()) return Value::string(left.as_text() + second);
  return Value::string(escape(left).as_text() + escape(right).as_text(), true);
}

bool contains(const Value& container, const Value& part) {
  if (container.is(Type::kString))
    return search(container.as_string(), part.as_string()) != std::string::npos;
  return std::ranges::count(container.elements(), part) != 0;
}

// The offset of each character, then of the end.
std::vector<uint32_t> character_offsets(std::string_view subject) {
  std::vector<uint32_t> offsets = {0};
  while (offsets.back() < subject.size()) {
    offsets.push_back(offsets.back() +
                      static_cast<uint32_t>(first_character(subject.substr(offsets.back())).size));
  }
  return offsets;
}

void for_each_index(int64_t size, const Value& start, const Value& stop, const Value& step,
                    const std::function<void(int64_t)>& visit) {
  const int64_t stride = step.is(Type::kNone) ? 1 : std::clamp(step.as_integer(), -size - 1, size + 1);
  if (stride == 0) reject("a slice's step is zero");
  const int64_t low = stride > 0 ? 0 : -1;
  const int64_t high = size + low;
  const auto resolve = [&](const Value& bound, int64_t fallback) {
    if (bound.is(Type::kNone)) return fallback;
    return std::clamp(bound.as_integer() + (bound.as_integer() < 0 ? size : 0), low, high);
  };
  const int64_t end = resolve(stop, stride > 0 ? high : low);
  for (int64_t index = resolve(start, stride > 0 ? low : high); stride > 0 ? index < end : index > end;
       index += stride) {
    visit(index);
  }
}

}  // namespace

Value combine(std::string_view symbol, const Value& left, const Value& right) {
  const auto is_repeatable = [](const Value& value) {
    return value.is(Type::kString) || value.is_sequence();
  };
  if (symbol == "~") return Value::string(left.to_text() + right.to_text());
  if (symbol == "+" && left.is(Type::kString)) return concatenate(left, right);
  if (symbol == "+" && left.is_sequence()) {
    if (right.type() != left.type()) right.fail_expecting(left.is(Type::kList) ? "a list" : "a tuple");
    Values items = left.as_items();
    items.insert(items.end(), right.as_items().begin(), right.as_items().end());
    return Value::list(std::move(items), left.type());
  }
  if (symbol == "*" && is_repeatable(left)) return multiply(left, right.as_integer());
  if (symbol == "*" && is_repeatable(right)) return multiply(right, left.as_integer());
  if (symbol == "%" && left.is(Type::kString)) return format_percent(left, right);

  const double first = left.as_real();
  const double second = right.as_real();
  if ((symbol[0] == '/' || symbol == "%") && second == 0) reject("division by zero");
  if (left.is_whole() && right.is_whole() && symbol != "/" && (symbol != "**" || second >= 0)) {
    return Value::integer(combine_integers(symbol, left.as_integer(), right.as_integer()));
  }
  const double result = combine_reals(symbol, first, second);
  if (!std::isfinite(result)) reject("{} {} {} is not a finite number", first, symbol, second);
  return Value::real(result);
}

Value truncate(double number) {
  constexpr double kLargest = 9e18;
  if (!(std::abs(number) < kLargest)) reject("{} is too large for an integer", number);
  return Value::integer(static_cast<int64_t>(number));
}

bool compare(std::string_view symbol, const Value& left, const Value& right) {
  if (symbol == "==") return left == right;
  if (symbol == "!=") return left != right;
  if (symbol == "<") return left < right;
  if (symbol == ">") return right < left;
  if (symbol == "<=") return !(right < left);
  if (symbol == ">=") return !(left < right);
  return contains(right, left) == (symbol == "in");
}

Value subscript(const Value& object, const Value& key) {
  if (object.is(Type::kUndefined)) object.fail_expecting("something that has items");
  if (const Value* found = object.find(key)) return *found;
  if (key.is_whole() && (object.is_sequence() || object.is(Type::kString))) {
    const int64_t size =
        object.is_sequence() ? std::ssize(object.as_items()) : count_characters(object.as_string());
    const int64_t index = key.as_integer() + (key.as_integer() < 0 ? size : 0);
    if (index >= 0 && index < size) {
      if (object.is_sequence()) return object.as_items()[index];
      return slice(object, Value::integer(index), Value::integer(index + 1), Value::none());
    }
  }
  if (key.is(Type::kString)) return find_method(object, key.as_string());
  return Value::undefined(key.is_number() ? key.to_text().string() : "an item");
}

Value attribute(const Value& object, const std::string& name) {
  const Value method = find_method(object, name);
  return method.is(Type::kFunction) ? method : subscript(object, Value::string(name));
}

Value slice(const Value& object, const Value& start, const Value& stop, const Value& step) {
  if (object.is(Type::kString)) {
    const std::vector<uint32_t> offsets = character_offsets(object.as_string());
    const MarkedText& whole = object.as_text();
    MarkedText part;
    for_each_index(std::ssize(offsets) - 1, start, stop, step, [&](int64_t index) {
      part += whole.part(whole.view().substr(offsets[index], offsets[index + 1] - offsets[index]));
    });
    return Value::string(std::move(part), object.is_markup());
  }
  const Values& items = object.as_items();
  Values part;
  for_each_index(std::ssize(items), start, stop, step, [&](int64_t index) { part.push_back(items[index]); });
  return Value::list(std::move(part), object.type());
}

}  // namespace doppio::jinja
