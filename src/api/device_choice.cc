#include "api/device_choice.h"

#include <algorithm>
#include <utility>

#include "api/modules.h"
#include "core/fork.h"

namespace doppio::api {
namespace {

// A back end's place in the order of preference is the first workload that it can do.
int preference_for(std::string_view device) {
  constexpr std::string_view kOrder[] = {"cuda", "vulkan", "opencl"};
  const auto is_own = [&](std::string_view backend) { return device.starts_with(backend); };
  return static_cast<int>(std::find_if(std::begin(kOrder), std::end(kOrder), is_own) - std::begin(kOrder));
}

bool can_do(std::string_view device, Workload workload) {
  return preference_for(device) <= static_cast<int>(workload);
}

// One load resolves its options several times.
bool is_news(const std::string& message) {
  static Mutex mutex;
  static auto& last = *new std::string;
  const std::lock_guard lock(mutex);
  return std::exchange(last, message) != message;
}

}  // namespace

std::vector<DeviceInfo> rank_devices(std::vector<DeviceInfo> devices, Workload workload) {
  std::erase_if(devices, [&](const DeviceInfo& device) {
    return !device.is_available || device.kind == DeviceInfo::kProcessor || !can_do(device.name, workload);
  });
  std::stable_sort(devices.begin(), devices.end(), [](const DeviceInfo& left, const DeviceInfo& right) {
    return std::tuple(left.kind, -preference_for(left.name), left.memory_bytes) >
           std::tuple(right.kind, -preference_for(right.name), right.memory_bytes);
  });
  return devices;
}

std::string choose_device(ModelOptions options, Workload workload) {
  std::string refusals;
  std::string description = "cpu";
  const auto is_able = [workload](std::string_view backend) { return can_do(backend, workload); };
  for (const DeviceInfo& device : rank_devices(list_module_devices(is_able), workload)) {
    options.device = device.name;
    try {
      create_backend(options);
      description = text("{} ({})", device.name, device.description);
      break;
    } catch (const Error& error) {
      refusals += text("; not {}, since {}", device.name, error.what());
    }
  }
  const std::string message = text("the device is {}{}", description, refusals);
  if (options.notice && is_news(message)) options.notice(message);
  return description == "cpu" ? description : options.device;
}

}  // namespace doppio::api
