#include "api/modules.h"

#include <dlfcn.h>

#include <cstdlib>
#include <cstring>

#include "api/configuration.h"
#include "core/build.h"
#include "core/build_hints.h"

namespace doppio::api {
namespace {

// The back ends that some build has, which are also their USE flags.
constexpr std::string_view kKnownBackends[] = {"cuda", "xnnpack"};

std::string find_library_folder() {
  Dl_info library{};
  if (dladdr(reinterpret_cast<void*>(&create_backend), &library) == 0) return ".";
  const std::unique_ptr<char, void (*)(void*)> path(realpath(library.dli_fname, nullptr), std::free);
  return path ? std::string(path.get(), std::strrchr(path.get(), '/')) : ".";
}

// A module is never unloaded: its kernels and its libraries' threads may outlive any model.
ModuleEntry open_module(const char* name) {
  static const std::string folder = find_library_folder();
  const std::string path = text("{}/doppio/{}.so", folder, name);
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  void* entry = library != nullptr ? dlsym(library, text("doppio_module_{}", name).c_str()) : nullptr;
  if (entry == nullptr) fail(Fault::kDevice, "the {} back end cannot be loaded: {}", name, dlerror());
  return reinterpret_cast<ModuleEntry>(entry);
}

const Module& load_module(const BuiltModule& built) {
  const Module& module = *(built.entry != nullptr ? built.entry : open_module(built.name))();
  if (std::strcmp(module.build_id, kBuildId) != 0) {
    fail(Fault::kDevice,
         "the {} back end is from build {}, but the library is from {}: reinstall them together", built.name,
         module.build_id, kBuildId);
  }
  return module;
}

}  // namespace

std::unique_ptr<Backend> create_backend(const ModelOptions& options) {
  if (options.device == "cpu") return nullptr;
  const std::string name = options.device.substr(0, options.device.find(':'));
  std::string devices = "cpu";
  for (const BuiltModule& built : built_modules()) {
    if (name == built.name) return load_module(built).create(options);
    devices += text(", {}", built.name);
  }
  for (const doppio_switch& option : build_switches()) {
    if (name != option.use_flag ||
        std::count(std::begin(kKnownBackends), std::end(kKnownBackends), name) == 0)
      continue;
    fail(Fault::kDevice, "this build has no {} back end: {}", name,
         hint_to_enable(option.use_flag, option.cmake_option));
  }
  reject("there is no device \"{}\"; this build has: {}", options.device, devices);
}

std::vector<DeviceInfo> list_module_devices() {
  std::vector<DeviceInfo> devices;
  for (const BuiltModule& built : built_modules()) {
    try {
      for (DeviceInfo& device : load_module(built).list_devices()) devices.push_back(std::move(device));
    } catch (const Error& error) {
      devices.push_back({built.name, error.what(), false});
    }
  }
  return devices;
}

}  // namespace doppio::api
