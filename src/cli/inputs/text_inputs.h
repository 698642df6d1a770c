// --text as a model's inputs.
#pragma once

#include <doppio/doppio.hpp>
#include <string>

namespace doppio::cli {

struct TextInputs {
  Tensors tensors;              // The ids, and whichever of their mask, types and positions the model takes.
  std::vector<size_t> lengths;  // Of each row, without its padding.
};

// A row for each --text. `path` is the model's.
TextInputs read_texts(const Model& model, const std::string& path);

// Ranks the other texts by the cosine between their embeddings and the first's.
void print_similarities(const Tensors& outputs, const std::vector<size_t>& lengths);

}  // namespace doppio::cli
