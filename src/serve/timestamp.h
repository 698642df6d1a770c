// Times as text.
#pragma once

#include <ctime>
#include <string>

namespace doppio::serve {

// By RFC 3339, in UTC.
inline std::string timestamp(std::time_t time) {
  std::tm parts{};
  char text[64];
  return gmtime_r(&time, &parts) != nullptr
             ? std::string(text, std::strftime(text, sizeof text, "%FT%TZ", &parts))
             : "";
}

}  // namespace doppio::serve
