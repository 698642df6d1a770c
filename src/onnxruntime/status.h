// OrtStatus, and the exception that becomes one.
#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

namespace doppio::ort {

enum class Code : int {
  kOk = 0,
  kFail = 1,
  kInvalidArgument = 2,
  kNoSuchFile = 3,
  kRuntimeException = 6,
  kInvalidProtobuf = 7,
  kNotImplemented = 9,
};

struct Status {
  Code code;
  std::string message;
};

class Failure : public std::runtime_error {
 public:
  Failure(Code code, const std::string& message) : std::runtime_error(message), code_(code) {}

  Code code() const { return code_; }

 private:
  Code code_;
};

[[noreturn]] void reject(const std::string& message, Code code = Code::kInvalidArgument);

// Throws that doppio does not implement `what`.
[[noreturn]] void refuse(const std::string& what);

void check_index(size_t index, size_t count);

inline std::string in_quotes(std::string_view name) { return '"' + std::string(name) + '"'; }

// A new status for the exception that is being handled.
Status* current_status() noexcept;

}  // namespace doppio::ort
