// Running a model on an image, on many, or on a video's frames.
#pragma once

#include "cli/inputs/labels.h"
#include "cli/inputs/media_inputs.h"

namespace doppio::cli {

struct ImageRun {
  const Model& model;
  const Preprocessor& preprocessor;
  const Labels& labels;
  const MediaInput& source;
  const Tensors& other_inputs;  // The same for each image.
};

// Prints the results, and returns the exit status.
int run_images(const ImageRun& run);

}  // namespace doppio::cli
