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

// Whether it is NAME=..., and no file or FILE.npz:ARRAY.
bool is_assignment(const std::string& operand);

// None unless it is a .npz file.
std::vector<std::string> arrays_in(const std::string& operand);

// Replaces each FILE.npz with a [NAME=]FILE.npz:ARRAY for each of its arrays, but for `left_out`.
std::vector<std::string> unpack_archives(const Model& model, Operands operands,
                                         const std::string& left_out = {});

// Both take operands of the form [NAME=]FILE. `path` is the model's, for messages.
std::vector<InputFile> assign_files(const Model& model, const std::string& path, Operands operands);
Tensors read_inputs(const Model& model, const std::string& path, Operands operands, uint64_t memory_limit);

// Adds each required input that `inputs` lacks, in `shapes`, which are written as for --shape.
void generate_missing_inputs(const Model& model, const std::string& path, Tensors& inputs,
                             const std::string& shapes);

}  // namespace doppio::cli
