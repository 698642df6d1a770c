// Layers: a few operators with their parameters, which have PyTorch's names, shapes and first values.
#pragma once

#include "network/network.h"

namespace doppio::network {

// <doppio/network.h> lists the kinds and their options.
const Symbol* add_layer(Network& network, const std::string& kind, const Symbols& inputs,
                        const Attributes& options);

}  // namespace doppio::network
