// New parameters, as the weights of a layer that a user defines.
#pragma once

#include "nn/definition.h"
#include "nn/scope.h"

namespace doppio::nn {

// Each name has a stream of its own, so that a change to one layer leaves the others' numbers alone.
Tensor draw_weights(uint64_t seed, const std::string& name, const Shape& shape, Start start);

// A parameter that the definition has already is shared.
class Initializer : public Weights {
 public:
  Initializer(Definition& definition, bool has_biases) : definition_(definition), has_biases_(has_biases) {}

  bool has(const std::string& name) const override { return has_biases_ || !name.ends_with("bias"); }
  Value* floats(Builder& builder, const std::string& name, const Shape& shape, Start start) override;

 private:
  Definition& definition_;
  bool has_biases_;
};

}  // namespace doppio::nn
