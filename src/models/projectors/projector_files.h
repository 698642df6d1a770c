// Finding a model's projector: in its hub folder, or in a GGUF file of its own.
#pragma once

#include "models/projectors/projector.h"

namespace doppio::models {

// That of a folder, which `model` was read from. Fails if there is none, or its settings are not supported.
Projector read_folder_projector(const std::string& path, const Checkpoint& model);

// Fails unless the file is a projector that fits the model. Errors do not name `path`.
Projector read_projector_file(const std::string& path, const Checkpoint& model);

// The folder's own or, for the GGUF file at `path`, the one beside it. Its errors say why there is none.
Projector find_projector(const std::string& path, const Checkpoint& model);

}  // namespace doppio::models
