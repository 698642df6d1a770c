#include "formats/harmless_keys.h"

#include <fnmatch.h>

#include <string>

#include "core/error.h"
#include "formats/utf8.h"

namespace doppio {

void expect_harmless(std::string_view prefix, std::string_view key, std::string_view value,
                     HarmlessKeys harmless) {
  const std::string name(key);
  for (const std::string_view entry : harmless) {
    const size_t equals = entry.find('=');
    if (equals != std::string_view::npos && entry.substr(equals + 1) != value) continue;
    if (fnmatch(std::string(entry.substr(0, equals)).c_str(), name.c_str(), 0) == 0) return;
  }
  fail(Fault::kUnsupported, "\"{}{:.100}\": {:.100} is not supported", prefix, replace_invalid(key),
       replace_invalid(value));
}

}  // namespace doppio
