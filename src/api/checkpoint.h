// GGUF files and hub folders, as models that take their whole input at once.
#pragma once

#include "formats/model_file.h"
#include "models/part.h"

namespace doppio::api {

ModelFile import_checkpoint(const std::string& path, models::Part part);

}  // namespace doppio::api
