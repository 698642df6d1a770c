// What a template calls by name: filters, tests, methods and global functions.
#pragma once

#include "text/jinja/value.h"

namespace doppio::jinja {

Value apply_filter(std::string_view name, const Value& operand, const Arguments& arguments);
bool apply_test(std::string_view name, const Value& operand, const Arguments& arguments);

// The function that object.name is; undefined if its type has no such method.
Value find_method(const Value& object, std::string_view name);

// `range`, `namespace` and the like; undefined for any other name.
Value find_global(const std::string& name);

// The rest is shared by the library's own files.

std::span<const Builtin> text_filters();
std::span<const Builtin> string_methods();

// A dictionary's keys and values, as tuples.
Values pairs_of(const Value& dictionary);

// Python's json.dumps(). `options` are ensure_ascii, indent, separators and sort_keys.
Value to_json(const Value& value, const Values& options);

}  // namespace doppio::jinja
