// Loading a model through an engine.
#pragma once

#include "api/model.h"

namespace doppio::api {

// `name` is as doppio_model_load() takes it.
std::unique_ptr<doppio_model> load_model_or_engine(const std::string& name,
                                                   const doppio_model_options& given);

}  // namespace doppio::api
