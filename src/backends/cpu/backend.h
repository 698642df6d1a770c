// The CPU back end: tuned kernels where they apply, and plain ones for the rest.
#pragma once

#include "runtime/backend.h"

namespace doppio::cpu {

std::unique_ptr<Backend> create_backend(const ModelOptions& options);

}  // namespace doppio::cpu
