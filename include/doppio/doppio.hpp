// doppio's C++ API: inline wrappers over the C headers, which document the details. Needs C++17.
#ifndef DOPPIO_DOPPIO_HPP_
#define DOPPIO_DOPPIO_HPP_

#include <doppio/composition.hpp>
#include <doppio/detect.hpp>
#include <doppio/engine.hpp>
#include <doppio/hub.hpp>
#include <doppio/language.hpp>
#include <doppio/media.hpp>
#include <doppio/model.hpp>
#include <doppio/network.hpp>
#include <doppio/operator.hpp>
#include <doppio/quantize.hpp>
#include <doppio/state.hpp>
#include <doppio/tasks.hpp>
#include <doppio/tensor.hpp>
#include <doppio/tokenizer.hpp>
#include <doppio/train.hpp>
#include <doppio/transcription.hpp>
#include <doppio/voice.hpp>

#include <string>
#include <vector>

namespace doppio {
inline namespace v1 {

// This build's version and switches, and this machine's CPU.
inline const doppio_info& info() {
  const doppio_info* result = nullptr;
  detail::check(doppio_get_info(&result));
  return *result;
}

struct Device {
  std::string name;
  std::string description;
  bool is_available = false;
  bool is_best = false;  // Whether "auto" tries it first.
};

// Those of each back end in this build.
inline std::vector<Device> devices() {
  std::vector<Device> result;
  const auto visit = [](void* user, const doppio_device* device) {
    static_cast<std::vector<Device>*>(user)->push_back(
        {device->name, device->description, device->is_available != 0, device->is_best != 0});
  };
  detail::check(doppio_list_devices(visit, &result));
  return result;
}

}  // namespace v1
}  // namespace doppio

#endif  // DOPPIO_DOPPIO_HPP_
