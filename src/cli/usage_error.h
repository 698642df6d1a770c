#pragma once

#include <stdexcept>

namespace doppio::cli {

// A command line that is wrong whatever the files hold. It ends the command with status 2.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace doppio::cli
