// --text as a model's inputs.
#pragma once

#include <doppio/doppio.hpp>
#include <string>

namespace doppio::cli {

// A row for each text: the ids, and whichever of their mask, types and positions the model takes. `path` is
// the model's. `seconds` is empty, or has the other text of each pair.
Tensors read_texts(const Model& model, const std::string& path, const std::vector<std::string>& texts,
                   const std::vector<std::string>& seconds);

}  // namespace doppio::cli
