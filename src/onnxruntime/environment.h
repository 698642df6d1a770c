// OrtEnv.
#pragma once

#include <string>

namespace doppio::ort {

// A program's own function for messages. Without one, the library says nothing.
struct Logger {
  using Function = void (*)(void* user, int severity, const char* category, const char* id, const char* place,
                            const char* message);
  static constexpr int kWarning = 2;

  Function function = nullptr;
  void* user = nullptr;
  int level = kWarning;  // The least severity that it wants.
  std::string id = {};
};

struct Environment {
  Logger logger;
  int threads = 0;  // For sessions that have no threads of their own.
};

}  // namespace doppio::ort
