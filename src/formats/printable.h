// Text from outside, made safe to show on a terminal.
#pragma once

#include <string>
#include <string_view>

namespace doppio {

// Spells out control characters, direction overrides and bytes that are not UTF-8, as in \n, \x1b and \u009b.
// The characters in `kept` stay as they are.
std::string printable(std::string_view characters, std::string_view kept = "");

// The same for compact JSON, whose meaning does not change.
std::string printable_json(std::string_view json);

// Without the spaces around it, and with a space for each run of spaces or control characters within it.
std::string as_line(std::string_view characters);

}  // namespace doppio
