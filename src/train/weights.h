// Which of an ONNX model's constants are trained, and writing the model with new values for them.
#pragma once

#include "core/function_ref.h"
#include "formats/model_file.h"
#include "formats/onnx/document.h"
#include "train/settings.h"

namespace doppio::train {

struct Weight {
  // An input of the imported graph's node at this position.
  struct Use {
    size_t node;
    size_t input;
  };

  std::string name;
  Tensor initial;
  std::vector<Use> uses = {};
  bool is_statistic = false;  // A batch norm's running mean or variance.

  // For a constant that an exporter shared only because the values were equal: its one reader's first output.
  std::string reader = {};
};

struct Weights {
  std::vector<Weight> list;
  int64_t old_classes = 0;  // If the head is new.
  int64_t new_classes = 0;
};

// Fails if nothing is left to train, or a frozen pattern matches nothing.
Weights choose_weights(const Graph& graph, const onnx_format::Document& document, const Settings& settings);

std::string serialize_model(onnx_format::Document& document, const Weights& weights,
                            FunctionRef<Tensor(const Weight&)> value_of);

}  // namespace doppio::train
