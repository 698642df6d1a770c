// Reading the name of a device.
#pragma once

#include <charconv>
#include <string>

#include "core/error.h"

namespace doppio {

// The N of "cuda:N", which is 0 if it is left out.
inline int device_index(const std::string& device) {
  const size_t colon = device.find(':');
  if (colon == std::string::npos) return 0;
  int index = -1;
  const char* end = device.data() + device.size();
  if (std::from_chars(device.data() + colon + 1, end, index).ptr != end || index < 0) {
    reject("\"{0}\" is not a device: write {1}, or {1}:N for the Nth GPU", device, device.substr(0, colon));
  }
  return index;
}

}  // namespace doppio
