#include "hub/variables.h"

#include <strings.h>

#include <algorithm>
#include <cstdlib>

namespace doppio::hub {

std::string first_variable(Variables names) {
  for (const char* name : names) {
    if (const char* value = std::getenv(name); value != nullptr && *value != '\0') return value;
  }
  return {};
}

std::string path_variable(Variables names) {
  const std::string path = first_variable(names);
  return path == "~" || path.starts_with("~/") ? first_variable({"HOME"}) + path.substr(1) : path;
}

bool flag_variable(Variables names) {
  const std::string value = first_variable(names);
  return std::ranges::any_of(Variables{"1", "on", "yes", "true"},
                             [&](const char* word) { return strcasecmp(value.c_str(), word) == 0; });
}

std::string hub_home() {
  if (std::string home = path_variable({"HF_HOME"}); !home.empty()) return home;
  if (const std::string cache = path_variable({"XDG_CACHE_HOME"}); !cache.empty())
    return cache + "/huggingface";
  const std::string home = first_variable({"HOME"});
  return home.empty() ? "" : home + "/.cache/huggingface";
}

}  // namespace doppio::hub
