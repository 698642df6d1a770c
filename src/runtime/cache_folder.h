// Where a user's engines and compiled programs are kept.
#pragma once

#include <cstdlib>
#include <string>

namespace doppio {

// Empty if the user has no home. It may not exist yet.
inline std::string cache_folder(const char* kind) {
  const char* cache = std::getenv("XDG_CACHE_HOME");
  if (cache != nullptr && *cache == '/') return std::string(cache) + "/doppio/" + kind;
  const char* home = std::getenv("HOME");
  return home != nullptr && *home != '\0' ? std::string(home) + "/.cache/doppio/" + kind : "";
}

}  // namespace doppio
