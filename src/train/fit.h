// Training a model from start to end.
#pragma once

#include <cmath>

#include "parallel/ranks.h"
#include "train/checkpoint.h"
#include "train/data.h"
#include "train/subject.h"

namespace doppio::train {

struct Progress {
  History history = {};
  int64_t steps_per_epoch = 0;
  int64_t step_count = 0;  // In all the epochs.
  int64_t trained_size = 0;
  double accuracy = NAN;  // In the last step, as is the rate.
  double rate = NAN;
};

struct Job {
  std::string model_path;
  std::string output_path;
  ImportOptions import = {};
  bool uses_bfloat16 = false;
  Settings settings = {};
  std::vector<Column> inputs = {};
  Column targets = {};
  RunOptions run = {};

  // What an ONNX result carries, given its number of classes, which is zero unless the targets are classes.
  std::function<std::map<std::string, std::string>(int64_t classes)> carried_files = nullptr;

  // Called once, first. It may fill in the inputs, the targets and the settings' batch.
  std::function<Subject(Job&)> open = open_onnx;

  // After each step. True, on any rank, saves a checkpoint and cancels.
  std::function<bool(const Progress&)> report = nullptr;
};

// Call it inside Ranks::together(). Only the first rank writes anything. Its errors name their files.
Progress fit(Job job, Environment& environment, parallel::Ranks& ranks);

}  // namespace doppio::train
