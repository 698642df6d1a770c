// From the C API's options to the runtime's.
#pragma once

#include <doppio/doppio.h>

#include "runtime/options.h"

namespace doppio::api {

ModelOptions resolve(const doppio_model_options& given);

// The result refers to `given`.
RunOptions resolve(const doppio_run_options& given);

}  // namespace doppio::api
