// Reverse-mode differentiation of a graph whose sizes are all known.
#pragma once

#include <string>
#include <unordered_map>

#include "graph/builder.h"

namespace doppio::train {

// For each state tensor that is trained, by its name: the name of the state tensor that sums its gradient.
using Gradients = std::unordered_map<std::string, std::string>;

// Appends the backward pass of `scale` times the graph's scalar output `loss`. An operator with no rule is
// replaced by its expansion; one with neither is named in the error. Returns the weights that the loss
// depends on.
Gradients differentiate(Graph& graph, const Folding& folding, size_t loss, double scale,
                        const Gradients& trained);

}  // namespace doppio::train
