// The environment.
#pragma once

#include <cstdlib>
#include <initializer_list>
#include <string>

namespace doppio::hub {

// The first of these that is set and not empty.
inline std::string first_variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (const char* value = std::getenv(name); value != nullptr && *value != '\0') return value;
  }
  return {};
}

}  // namespace doppio::hub
