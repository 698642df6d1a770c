// Loading a model through an engine.
#pragma once

#include "api/model.h"
#include "hub/resolve.h"
#include "models/part.h"

namespace doppio::api {

std::unique_ptr<doppio_model> load_model_or_engine(const hub::Resolved& found,
                                                   const doppio_model_options& given,
                                                   models::Part part = models::Part::kWhole);

}  // namespace doppio::api
