// Running a model on an image, on many, or on a video's frames.
#pragma once

#include "cli/inputs/media_inputs.h"
#include "cli/output/report.h"

namespace doppio::cli {

struct ImageOptions {
  ReportOptions report;
  std::optional<uint32_t> batch;
  std::string draw;  // Empty to draw nothing.
  uint64_t memory_limit;
};

struct ImageRun {
  const Model& model;
  const Preprocessor& preprocessor;
  const std::optional<Detector>& detector;
  const Labels& labels;
  const MediaInput& source;
  const Tensors& other_inputs;  // The same for each image.
  const ImageOptions& options;
};

// Prints the results, and returns the exit status.
int run_images(const ImageRun& run);

}  // namespace doppio::cli
