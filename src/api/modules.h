// The optional back ends, which are loaded on demand from <libdir>/doppio/.
#pragma once

#include "runtime/backend.h"

namespace doppio::api {

// The back end for `options.device`, or null for the CPU.
std::unique_ptr<Backend> create_backend(const ModelOptions& options);

// The devices of every module in this build.
std::vector<DeviceInfo> list_module_devices();

}  // namespace doppio::api
