// Which build this is.
#pragma once

#include "build_id.h"

namespace doppio {

// A hash of the version, the compiler and the headers that modules share with the core library. A module is
// refused unless its copy is the same.
constexpr const char* kBuildId = DOPPIO_BUILD_ID;

}  // namespace doppio
