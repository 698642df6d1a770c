// Gaussian noise that a graph computes from a key. So it is made where it is used, and a seed gives the same
// on every device.
#pragma once

#include "tasks/compose/derived_graph.h"

namespace doppio::tasks::compose {

// The key of a seed's noise number `draw`, and an input that takes one.
Tensor noise_key(uint64_t seed, uint64_t draw);
Term add_key_input(DerivedGraph& graph);

// float32 in the shape of `like`, which has at least one axis.
Term normal_noise(const Term& like, const Term& key);

// Makes each RandomNormalLike that has no seed of its own follow the key.
void seed_random_nodes(Graph& graph, Value* key);

}  // namespace doppio::tasks::compose
