// Activations, by transformers' names for them.
#pragma once

#include "nn/scope.h"

namespace doppio::nn {

bool is_activation(std::string_view name);

// An unknown name is an error.
Term activate(const Term& x, std::string_view name);

}  // namespace doppio::nn
