// The kernel of kernels/cuda/dense_product.cu, among the libraries' for the same node.
#pragma once

#include "backends/cuda/convolution.h"

namespace doppio::cuda {

// For a doppio.Conv or doppio.Linear, whose weight is `stored` so. The libraries have so many variants, which
// `bind_library` binds. Ours follow them or, where one is the best guess, it changes places with their first.
Kernel bind_dense_or(const Target& target, const Binding& binding, const Convolution& convolution,
                     const Packing& stored, int library_variants,
                     FunctionRef<Kernel(const Binding&)> bind_library);

}  // namespace doppio::cuda
