// A setting that doppio cannot obey is an error only once an input needs that file.
#pragma once

#include <string>

#include "core/error.h"
#include "formats/json.h"

namespace doppio::media {

// What Json::refuse_unread() would say; empty if nothing.
inline std::string find_unread(const Json& config, HarmlessKeys harmless) {
  try {
    config.refuse_unread(harmless);
    return {};
  } catch (const Error& error) {
    return error.what();
  }
}

}  // namespace doppio::media
