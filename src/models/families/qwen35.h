// Later families start from Qwen3.5's keys and names.
#pragma once

#include "models/family.h"

namespace doppio::models::qwen35 {

Families families();

}  // namespace doppio::models::qwen35
