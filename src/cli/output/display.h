// Printing. Names, labels and messages come from files, so no argument can hold a control code or a new line.
#pragma once

#include <fmt/format.h>

#include <cstdio>
#include <string_view>

#include "formats/json.h"
#include "formats/printable.h"

namespace doppio::cli {
namespace detail {

template <typename T>
decltype(auto) printable_argument(const T& value) {
  if constexpr (std::is_convertible_v<const T&, std::string_view>) {
    return printable(value);
  } else {
    return (value);
  }
}

template <typename T>
using Printable = decltype(printable_argument(std::declval<const T&>()));

}  // namespace detail

template <typename... Arguments>
void display(std::FILE* stream, fmt::format_string<detail::Printable<Arguments>...> pattern,
             const Arguments&... arguments) {
  fmt::print(stream, pattern, detail::printable_argument(arguments)...);
}

template <typename... Arguments>
void display(fmt::format_string<detail::Printable<Arguments>...> pattern, const Arguments&... arguments) {
  display<Arguments...>(stdout, pattern, arguments...);
}

// On one line of standard output.
void print_json(const Json& value);

// On standard error.
void print_note(std::string_view message);
void print_error(std::string_view message);

// A model's text. A terminal gets its tabs and line ends, but no other control code. A
// pipe or a file gets it unchanged.
void print_generated(std::FILE* stream, std::string_view text);

}  // namespace doppio::cli
