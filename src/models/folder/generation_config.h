// What every reader of generation_config.json refuses.
#pragma once

#include "formats/json.h"

namespace doppio::models {

// Fails on a setting that limits which tokens may be chosen, other than the two lists of suppressed ones.
void refuse_constraints(const Json& root);

// For a file from a later transformers: fails on a key that was not read, and is not known to be harmless.
void refuse_unknown_generation_keys(const Json& root, HarmlessKeys more_harmless = {});

}  // namespace doppio::models
