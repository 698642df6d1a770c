// --text as a model's inputs.
#pragma once

#include <doppio/doppio.hpp>
#include <string>

namespace doppio::cli {

// A row for each --text: the ids, and whichever of their mask, types and positions the model takes. `path` is
// the model's.
Tensors read_texts(const Model& model, const std::string& path);

}  // namespace doppio::cli
