// The operators of a training step that are not left to the generator. See bindings.h.
#pragma once

#include "backends/cuda/bindings.h"

namespace doppio::cuda {

Kernel bind_accumulate(const Target& target, const Binding& binding);
Kernel bind_optimizer(const Target& target, const Binding& binding);
Kernel bind_product(const Target& target, const Binding& binding);

// doppio.BareConv and its two gradients. Only with cuDNN.
Kernel bind_bare_convolution(const Target& target, const Binding& binding);

}  // namespace doppio::cuda
