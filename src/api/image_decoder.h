// The operator ImageDecoder. Its codecs are in a module, so the CPU's back end cannot have it.
#pragma once

#include "runtime/kernel.h"

namespace doppio::api {

Tensors run_image_decoder(const DynamicCall& call);

}  // namespace doppio::api
