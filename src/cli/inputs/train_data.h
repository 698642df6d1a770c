// What `doppio train` learns from: tensor files, or a folder of images with a sub-folder for each class.
#pragma once

#include <doppio/doppio.hpp>

#include "cli/commands.h"

namespace doppio::cli {

struct TrainingData {
  Dataset samples;
  std::vector<std::string> classes = {};  // For a folder, as is the next.
  std::optional<Preprocessor> preprocessor = std::nullopt;
};

// `targets` is empty for a folder.
TrainingData read_training_data(const std::string& model_path, Operands operands, const std::string& targets);

}  // namespace doppio::cli
