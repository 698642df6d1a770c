// doppio_get_info() and doppio_list_devices().
#include "api/configuration.h"
#include "api/device_choice.h"
#include "api/handles.h"
#include "api/modules.h"
#include "backends/cpu/processor.h"

using doppio::api::guard;
using doppio::api::required;

doppio_status doppio_get_info(const doppio_info** info) {
  return guard([&] {
    const doppio::cpu::Processor& processor = doppio::cpu::processor();
    static const doppio_info known = {
        .version = doppio::api::version(),
        .switches = doppio::api::build_switches().data(),
        .switch_count = doppio::api::build_switches().size(),
        .cuda_archs = doppio::api::cuda_archs(),
        .cpu_name = processor.name.c_str(),
        .cpu_features = processor.features.c_str(),
        .cpu_isa = processor.isa,
        .cpu_floor = processor.floor,
        .default_threads = doppio::available_cores(),
    };
    required(info, "result") = &known;
  });
}

doppio_status doppio_list_devices(void (*visit)(void* user, const doppio_device* device), void* user) {
  return guard([&] {
    if (visit == nullptr) doppio::reject("the callback is null");
    std::vector<doppio::DeviceInfo> devices = doppio::api::list_module_devices();
    const auto ranked = doppio::api::rank_devices(devices, doppio::api::Workload::kGraph);
    const std::string best = ranked.empty() ? "cpu" : ranked.front().name;
    devices.insert(devices.begin(), {"cpu", doppio::cpu::processor().name, true});
    for (const doppio::DeviceInfo& device : devices) {
      const doppio_device view = {device.name.c_str(), device.description.c_str(),
                                  device.is_available ? 1 : 0, device.name == best ? 1 : 0};
      visit(user, &view);
    }
  });
}
