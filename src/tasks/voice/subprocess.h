// Running another program on a short text, with no shell.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace doppio::tasks::voice {

struct ProgramOutput {
  std::string standard;
  std::string errors;
};

// The program is found in PATH, and has this process's environment with `variable`, which is NAME=VALUE. It
// is killed if it takes too long, or if `cancelled` says so. Its exit status is not given, since a host that
// ignores SIGCHLD has none.
ProgramOutput run_program(std::vector<std::string> arguments, std::string variable, std::string_view input,
                          const std::function<bool()>& cancelled);

}  // namespace doppio::tasks::voice
