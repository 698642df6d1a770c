// The layers that users ask for by name. Their parameters have PyTorch's names, shapes and first values.
#pragma once

#include "nn/definition.h"

namespace doppio::nn {

// <doppio/network.h> lists the kinds and their options.
Value* add_layer(Definition& definition, const std::string& kind, const Values& inputs,
                 const Attributes& options);

}  // namespace doppio::nn
