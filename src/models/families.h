// Every family. families/NAME.cc defines `Families NAME::families()`.
#pragma once

#include "models/family.h"

namespace doppio::models {

const Families& all_families();

}  // namespace doppio::models
