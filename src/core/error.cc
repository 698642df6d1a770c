#include "core/error.h"

#include <fmt/format.h>

namespace doppio {

Error::Error(Fault fault, const std::string& message) : std::runtime_error(message), fault_(fault) {}

Error::~Error() = default;

void Error::rethrow_in(std::string_view context) const { fail(fault_, "{}: {}", context, what()); }

namespace detail {

std::string format_text(fmt::string_view pattern, fmt::format_args arguments) {
  return fmt::vformat(pattern, arguments);
}

void throw_error(Fault fault, fmt::string_view pattern, fmt::format_args arguments) {
  throw Error(fault, format_text(pattern, arguments));
}

}  // namespace detail
}  // namespace doppio
