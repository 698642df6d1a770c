// Planning the kernels of kernels/cuda/batch_product.cu.
#pragma once

#include "backends/cuda/tile_product.h"

namespace doppio::cuda {

bool has_float8_products(const Gpu& gpu);

// Whether it is a product that they can take.
bool has_float8_weights(const Node& node);

// Empty if the GPU's code lacks them, or if a library does better with so many tokens.
Kernel multiply_batch(const Target& target, const Product& product);

}  // namespace doppio::cuda
