// Errors. Code below the API throws Error; src/api turns it into a status and a message.
#pragma once

// Since fmt 11, which brought base.h, std::string_view's formatter is in format.h and must precede its use.
#if __has_include(<fmt/base.h>)
#include <fmt/format.h>
#else
#include <fmt/core.h>
#endif

#include <stdexcept>
#include <string>
#include <string_view>

namespace doppio {

// The numbers are doppio_status's.
enum class Fault {
  kInvalidArgument = 1,
  kIo,
  kInvalidFile,
  kUnsupported,
  kDevice,
  kLimit,
  kCancelled,
  kInternal,
};

class Error : public std::runtime_error {
 public:
  Error(Fault fault, const std::string& message);
  ~Error() override;

  Fault fault() const { return fault_; }

  // Throws this error again as "context: message".
  [[noreturn]] void rethrow_in(std::string_view context) const;

 private:
  Fault fault_;
};

// Puts `context`, such as a file's name, before the errors of `work`.
template <typename Work>
auto within(std::string_view context, Work&& work) {
  try {
    return work();
  } catch (const Error& error) {
    error.rethrow_in(context);
  }
}

namespace detail {

std::string format_text(fmt::string_view pattern, fmt::format_args arguments);
[[noreturn]] void throw_error(Fault fault, fmt::string_view pattern, fmt::format_args arguments);

template <typename Pattern>
fmt::string_view view_of(const Pattern& pattern) {
#if FMT_VERSION >= 100000
  return pattern.get();
#else
  return pattern;
#endif
}

}  // namespace detail

// fmt::format, out of line.
template <typename... Arguments>
std::string text(fmt::format_string<const Arguments&...> pattern, const Arguments&... arguments) {
  return detail::format_text(detail::view_of(pattern), fmt::make_format_args(arguments...));
}

template <typename... Arguments>
[[noreturn]] void fail(Fault fault, fmt::format_string<const Arguments&...> pattern,
                       const Arguments&... arguments) {
  detail::throw_error(fault, detail::view_of(pattern), fmt::make_format_args(arguments...));
}

// The usual failure: an operator's inputs or attributes are wrong. The caller adds the node's name and its
// inputs' types, so the message need only say what is wrong with them.
template <typename... Arguments>
[[noreturn]] void reject(fmt::format_string<const Arguments&...> pattern, const Arguments&... arguments) {
  detail::throw_error(Fault::kInvalidArgument, detail::view_of(pattern), fmt::make_format_args(arguments...));
}

}  // namespace doppio
