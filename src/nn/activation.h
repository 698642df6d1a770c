// Activations, by transformers' names for them.
#pragma once

#include "graph/activation.h"
#include "nn/scope.h"

namespace doppio::nn {

struct NamedActivation {
  std::string_view name;
  Activation activation;
  bool is_squared = false;
};

// Fails if there is none.
const NamedActivation& find_activation(std::string_view name);

bool is_activation(std::string_view name);

// An unknown name is an error.
Term activate(const Term& x, std::string_view name);

}  // namespace doppio::nn
