// What `doppio train` learns from.
#pragma once

#include <doppio/doppio.hpp>

#include "cli/commands.h"

namespace doppio::cli {

struct TrainingData {
  Dataset samples;
  std::vector<std::string> classes = {};  // For a folder, as is the next.
  std::optional<Preprocessor> preprocessor = std::nullopt;
};

// It has a sub-folder for each class.
TrainingData read_image_folder(const std::string& model_path, const std::string& folder,
                               const PreprocessorOptions& options);

TrainingData read_tensor_files(const std::string& model_path, Operands operands, const std::string& targets,
                               uint64_t memory_limit);

// By its extension.
bool is_table(const std::string& path);

// By its extension, or because it starts as a JSON object with a conversation does.
bool holds_conversations(const std::string& path, std::string_view contents);

}  // namespace doppio::cli
