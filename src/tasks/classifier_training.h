// A text encoder and labelled texts, made ready for the training loop.
#pragma once

#include "tasks/labelled_texts.h"
#include "tasks/runner.h"
#include "train/fit.h"

namespace doppio::tasks {

struct ClassifierTraining {
  hub::Resolved model;
  LabelledTexts samples;
  int64_t max_tokens;  // Zero for the model's own.
};

// Fills in the job's inputs and targets. `loader` only serves to prepare the texts as a classifier does.
train::Subject open_classifier(train::Job& job, const Loader& loader, const ClassifierTraining& training);

}  // namespace doppio::tasks
