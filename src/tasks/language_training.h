// A language model whose weights are all trained, made ready for the training loop.
#pragma once

#include "tasks/training_text.h"

namespace doppio::tasks {

struct LanguageTraining {
  std::string path;  // Of a checkpoint, or of a new model's config.
  bool is_ternary;
  TrainingText samples;
};

// Fills in the job's inputs and targets. The result refers to the job.
train::Subject open_language_model(train::Job& job, const LanguageTraining& training);

}  // namespace doppio::tasks
