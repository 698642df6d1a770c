// A text or conversations, as the samples that a language model is trained on.
#pragma once

#include "models/checkpoint.h"
#include "train/fit.h"

namespace doppio::tasks {

struct TrainingText {
  std::string_view text;
  bool has_conversations;
  int64_t context;  // The tokens in a sample; zero to choose.
  std::function<void(const std::string&)> notice;
};

// Fills in the job's inputs and targets, and returns the tokens in a sample.
int64_t cut_samples(const models::Checkpoint& checkpoint, const TrainingText& training, train::Job& job);

}  // namespace doppio::tasks
