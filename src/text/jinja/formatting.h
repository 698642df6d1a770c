// Python's two ways of filling a string's fields.
#pragma once

#include "text/jinja/value.h"

namespace doppio::jinja {

Value format_percent(const Value& pattern, const Value& values);        // pattern % values
Value format_braces(const Value& pattern, const Arguments& arguments);  // pattern.format(arguments)

}  // namespace doppio::jinja
