// The optional back ends and other modules, which are loaded on demand from <libdir>/doppio/.
#pragma once

#include "runtime/backend.h"

namespace doppio::api {

// The back end for `options.device`, or null for the CPU.
std::unique_ptr<Backend> create_backend(const ModelOptions& options);

// The memory of the device with this name, or null for the CPU's.
const Device* open_device(const std::string& name);

// The entry point, doppio_module_<name>, of a module that is no back end. Null if this build lacks it. What
// the entry point returns must start with kBuildId, and is checked.
const void* open_entry(std::string_view name);

// The devices of this build's modules, or of those that `asks` chooses by their names. A driver that is asked
// may take a while to start, and leave files.
std::vector<DeviceInfo> list_module_devices(const std::function<bool(std::string_view)>& asks = nullptr);

}  // namespace doppio::api
