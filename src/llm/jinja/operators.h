// What a template can do with values: operators here, and what has a name in library.cc.
#pragma once

#include <string_view>

#include "llm/jinja/value.h"

namespace doppio::llm::jinja {

// Arithmetic, and "~".
Value combine(std::string_view symbol, const Value& left, const Value& right);

// The six comparisons, "in" and "not in".
bool compare(std::string_view symbol, const Value& left, const Value& right);

// object[key], which is undefined if there is no such item.
Value subscript(const Value& object, const Value& key);
Value slice(const Value& object, const Value& start, const Value& stop, const Value& step);

Value apply_filter(std::string_view name, const Value& operand, const Arguments& arguments);
bool apply_test(std::string_view name, const Value& operand, const Arguments& arguments);
Value call_method(const Value& object, const std::string& name, const Arguments& arguments);

// `range`, `namespace` and the like; undefined for any other name.
Value find_global(const std::string& name);

}  // namespace doppio::llm::jinja
