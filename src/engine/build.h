// Timing a model's kernels, and saving it as an engine.
#pragma once

#include "engine/choice.h"

namespace doppio::engine {

struct BuildJob {
  std::string model_path;
  std::map<std::string, std::string> carried;  // The files that are published with the model, by name.
  bool is_forced;                              // Even if an engine is up to date.

  size_t sample_count;  // With none, it is tuned on ones, and a dynamic dimension is 1.
  std::string shapes;   // Of the samples. An engine for others is not up to date.

  // Called once. The session must outlive the build.
  std::function<const Session&(const ModelFile&)> open;
  std::function<Tensors(size_t index)> sample;

  // Is told the fraction that is done. True cancels.
  std::function<bool(double)> progress;
};

struct BuiltEngine {
  std::string path;
  bool was_up_to_date;
};

BuiltEngine build(const BuildJob& job, const Target& target);

}  // namespace doppio::engine
