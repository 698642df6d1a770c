// A text encoder as an ONNX classifier, which the training loop can then take as it takes any ONNX file.
#pragma once

#include <optional>

#include "formats/model_file.h"
#include "tasks/model_source.h"

namespace doppio::tasks {

struct ExportedClassifier {
  std::optional<std::string> onnx;  // None if the model's own file will do.
  bool has_own_head;                // Otherwise it was given one, of zeros: the tokens' mean, and a product.
};

// Its first output is a score for each class.
ExportedClassifier export_classifier(const ModelSource& files, const ImportOptions& options);

}  // namespace doppio::tasks
