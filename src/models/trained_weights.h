// A language model's weights, when all of them are trained.
#pragma once

#include "models/new_model.h"

namespace doppio::models {

struct Parameter {
  Tensor initial;           // float32. In the graph, it is a constant of the tensor's name with one reader.
  bool is_matrix = false;   // Of a product, or of embeddings.
  bool is_ternary = false;  // Then the graph rounds it.
};

class TrainedWeights : public nn::StoredWeights {
 public:
  // The layers' matrices are ternary if they are so already, or with `is_ternary`. With `fresh`, the
  // checkpoint gets new tensors as the layers ask for them. It must outlive this, which serves one graph.
  TrainedWeights(Checkpoint& checkpoint, std::optional<NewLayers> fresh, bool is_ternary, uint64_t seed);

  bool has(const std::string& name) const override;
  Value* floats(Builder& builder, const std::string& name, const Shape& shape, nn::Start start) override;
  std::optional<EncodedTensor> blocks(const std::string& module, const Shape& shape) override;

  const std::map<std::string, Parameter>& parameters() const { return parameters_; }

 private:
  void add_if_new(const std::string& name, const Shape& shape, nn::Start start);
  nn::Start matrix_start() const { return {.spread = fresh_ ? fresh_->deviation : 0, .is_normal = true}; }

  Checkpoint& checkpoint_;
  std::optional<NewLayers> fresh_;
  bool is_ternary_;
  uint64_t seed_;
  std::map<std::string, Parameter> parameters_;
  std::map<std::string, Value*> values_;
};

}  // namespace doppio::models
