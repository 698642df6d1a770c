// Finding a model's files, for the loaders.
#pragma once

#include <doppio/doppio.h>

#include "hub/resolve.h"

namespace doppio::api {

// hub::resolve(), with the callbacks of `given`. Errors do not name `model`.
hub::Resolved locate(const std::string& model, hub::Need need, const doppio_model_options& given = {});

// Its path alone, for a caller whose errors name each file themselves.
std::string locate_path(const std::string& model, hub::Need need, const doppio_model_options& given = {});

}  // namespace doppio::api
