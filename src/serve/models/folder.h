// Finding the models in a folder.
#pragma once

#include <doppio/hub.hpp>

#include "serve/module.h"

namespace doppio::serve {

// Each is named by its path below `folder`. There are none if that is one model's own folder.
std::vector<Source> list_folder_of_models(const std::string& folder);

// The size of the files that hold a model's weights.
uint64_t count_weight_bytes(const LocalModel& model);

}  // namespace doppio::serve
