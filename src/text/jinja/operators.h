// A template's operators.
#pragma once

#include <string_view>

#include "text/jinja/value.h"

namespace doppio::jinja {

// Arithmetic, and "~".
Value combine(std::string_view symbol, const Value& left, const Value& right);

// int(number)
Value truncate(double number);

// The six comparisons, "in" and "not in".
bool compare(std::string_view symbol, const Value& left, const Value& right);

// object[key] is an item or else a method, and object.name the other way round. Either may be undefined.
Value subscript(const Value& object, const Value& key);
Value attribute(const Value& object, const std::string& name);

Value slice(const Value& object, const Value& start, const Value& stop, const Value& step);

}  // namespace doppio::jinja
