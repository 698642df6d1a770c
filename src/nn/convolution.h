// Windows that slide over x [batch,channels,spatial...].
#pragma once

#include "nn/scope.h"

namespace doppio::nn {

// Each list has a number for each spatial axis. An empty one means PyTorch's default.
struct Window {
  Integers kernel;
  Integers strides = {};
  Integers padding = {};  // On both sides.
  Integers dilations = {};
};

Term convolution(const Scope& module, const Term& x, int64_t channels, const Window& window,
                 int64_t groups = 1);

Term max_pool(const Term& x, const Window& window);
Term average_pool(const Term& x, const Window& window);  // The padding counts.

}  // namespace doppio::nn
