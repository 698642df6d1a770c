// What the tests of placement run on: simulated GPUs, or in a back end's tests its own device.
#pragma once

#include "runtime/backend.h"

namespace doppio::generate {

// Null if there is none. With one GPU, every number gives that one.
std::unique_ptr<Backend> open_gpu(const ModelOptions& options, int number);

}  // namespace doppio::generate
