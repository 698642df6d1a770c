// A run's inputs, from files or generated.
#pragma once

#include <doppio/doppio.hpp>
#include <string>

#include "cli/commands.h"

namespace doppio::cli {

struct InputFile {
  const Port* port;
  std::string path;
};

// Both take operands of the form [NAME=]FILE. `path` is the model's, for messages.
std::vector<InputFile> assign_files(const Model& model, const std::string& path, Operands operands);
Tensors read_inputs(const Model& model, const std::string& path, Operands operands);

// Adds each required input that `inputs` lacks, in the shapes of --shape or of `shapes`, which is like it.
void generate_missing_inputs(const Model& model, const std::string& path, Tensors& inputs);
void generate_missing_inputs(const Model& model, const std::string& path, Tensors& inputs,
                             const std::string& shapes);

}  // namespace doppio::cli
