// From the C API's options to the runtime's.
#pragma once

#include <doppio/doppio.h>

#include "api/device_choice.h"

namespace doppio::api {

// The workload matters only if the device is "auto".
ModelOptions resolve(const doppio_model_options& given, Workload workload);

// The result refers to `given`.
RunOptions resolve(const doppio_run_options& given);

// The same for a task whose results are on the host: only the cancelling and the observing.
RunOptions resolve_callbacks(const doppio_run_options& given);

}  // namespace doppio::api
