// What is trained: the training loop knows no file format.
#pragma once

#include <functional>

#include "train/weights.h"

namespace doppio::train {

struct Job;

struct Subject {
  std::vector<Port> inputs;
  Weights weights;

  // The model. Only its subgraphs are changed, so one without any may be given more than once.
  std::function<std::shared_ptr<Graph>()> graph;

  // Of the model, for checkpoints.
  std::function<std::string()> fingerprint;

  // Fails if the result could not be written, so that this is found out before the work. Of several ranks,
  // only the first calls these two.
  std::function<void()> check_output;

  // The values are on the host.
  std::function<void(FunctionRef<Tensor(const Weight&)> value_of, int64_t classes)> write;
};

std::string fingerprint(const ModelFiles& files);
std::string fingerprint_files(const std::vector<std::string>& paths);

// The constants of a built graph that have these names.
Weights find_weights(const Graph& graph, const std::map<std::string, Tensor>& named);

// The `check_output` of a subject that writes one file.
void check_output_file(const std::string& path);

// The ONNX file at the job's `model_path`. The result refers to the job.
Subject open_onnx(Job& job);

}  // namespace doppio::train
