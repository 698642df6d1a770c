// A language model, a LoRA adapter and a text or conversations, made ready for the training loop.
#pragma once

#include "models/decoder_graph.h"
#include "tasks/training_text.h"

namespace doppio::tasks {

// Zero means the default.
struct AdapterTraining {
  std::string checkpoint_path;
  std::string
      start;  // The folder of an adapter to train further. If it is empty, the next three make a new one.
  int64_t rank;
  double alpha;
  std::vector<std::string> modules;
  TrainingText samples;
};

// Fills in the job's inputs and targets. The result refers to the job.
train::Subject open_adapted(train::Job& job, const AdapterTraining& training);

}  // namespace doppio::tasks
