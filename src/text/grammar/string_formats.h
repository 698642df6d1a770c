// The values of a schema's "format" that apply to strings.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace doppio::grammar {

// A regular expression for whole strings, or none if the format is unknown. It may leave out a format's rare
// forms, but has nothing that the format forbids. It is empty for a format that any string has.
std::optional<std::string> format_pattern(std::string_view format);

}  // namespace doppio::grammar
