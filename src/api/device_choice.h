// What the device "auto" stands for.
#pragma once

#include "runtime/backend.h"

namespace doppio::api {

constexpr std::string_view kAutomaticDevice = "auto";

// Each is done by one back end fewer than the next.
enum class Workload { kTraining, kLanguage, kGraph };

// The real GPUs among `devices` that can do the work, the best first: discrete before integrated, then CUDA
// before Vulkan before OpenCL, then by their memory.
std::vector<DeviceInfo> rank_devices(std::vector<DeviceInfo> devices, Workload workload);

// The best one that opens with these options, or else the CPU. The notice callback is told which, unless that
// was the last choice too.
std::string choose_device(ModelOptions options, Workload workload);

}  // namespace doppio::api
