// XNNPACK's element-wise operators: the part of its subgraph API that differs between releases.
#pragma once

#include <xnnpack.h>

#include <limits>

#include "graph/activation.h"

namespace doppio::xnnpack {

// What most of XNNPACK's operators clamp their results to.
struct Bounds {
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();
};

enum class Arithmetic { kAdd, kSubtract, kMultiply };

bool is_definable(const Activation& activation);

xnn_status define_activation(xnn_subgraph_t subgraph, const Activation& activation, uint32_t input,
                             uint32_t result);
xnn_status define_arithmetic(xnn_subgraph_t subgraph, Arithmetic arithmetic, Bounds bounds, uint32_t left,
                             uint32_t right, uint32_t result);

}  // namespace doppio::xnnpack
