// Each family of operators has a file in this folder, and a row in the registry.
#pragma once

#include <span>

#include "graph/schema.h"

namespace doppio::operators {

using Family = std::span<const Schema>;

Family control_flow();
Family convolution();
Family elementwise();
Family fused();
Family generators();
Family indexing();
Family legacy();
Family linear_algebra();
Family movement();
Family normalization();
Family pooling();
Family reduction();
Family reshaping();

}  // namespace doppio::operators
