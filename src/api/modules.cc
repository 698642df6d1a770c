#include "api/modules.h"

#include <dlfcn.h>

#include <cstdlib>
#include <cstring>
#include <map>

#include "api/configuration.h"
#include "core/build.h"
#include "core/build_hints.h"
#include "core/fork.h"

namespace doppio::api {
namespace {

// The back ends that some build has, which are also their USE flags.
constexpr std::string_view kKnownBackends[] = {"cuda", "opencl", "vulkan", "xnnpack"};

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
  if (entry == nullptr) fail(Fault::kDevice, "the {} module cannot be loaded: {}", name, dlerror());
  return reinterpret_cast<ModuleEntry>(entry);
}

const void* load(const BuiltModule& built) {
  const void* module = (built.entry != nullptr ? built.entry : open_module(built.name))();
  const char* build_id = *static_cast<const char* const*>(module);
  if (std::strcmp(build_id, kBuildId) != 0) {
    fail(Fault::kDevice,
         "the {} module is from build {}, but the library is from {}: reinstall them together", built.name,
         build_id, kBuildId);
  }
  return module;
}

// A device's driver starts threads at its first use. XNNPACK's belong to each model.
const Module& load_backend(const BuiltModule& built) {
  static Mutex mutex;
  static auto& first_uses = *new std::map<std::string_view, ProcessMark>;
  if (const std::string_view name = built.name; name != "xnnpack") {
    const std::lock_guard lock(mutex);
    first_uses[name].expect_own(name);
  }
  return *static_cast<const Module*>(load(built));
}

const Module& find_backend(const std::string& device) {
  const std::string name = device.substr(0, device.find(':'));
  std::string devices = "cpu";
  for (const BuiltModule& built : built_modules()) {
    if (!built.is_backend) continue;
    if (name == built.name) return load_backend(built);
    devices += text(", {}", built.name);
  }
  for (const doppio_switch& option : build_switches()) {
    if (name != option.use_flag ||
        std::count(std::begin(kKnownBackends), std::end(kKnownBackends), name) == 0)
      continue;
    fail(Fault::kDevice, "this build has no {} back end: {}", name,
         hint_to_enable(option.use_flag, option.cmake_option));
  }
  reject("there is no device \"{}\"; this build has: {}", device, devices);
}

}  // namespace

std::unique_ptr<Backend> create_backend(const ModelOptions& options) {
  if (options.device.find(',') != std::string::npos)
    reject("only a language model that generates text can be on several devices, as \"{:.80}\" asks",
           options.device);
  return options.device == "cpu" ? nullptr : find_backend(options.device).create(options);
}

const Device* open_device(const std::string& name) {
  if (name == "cpu") return nullptr;
  const Module& module = find_backend(name);
  if (module.open_device == nullptr) fail(Fault::kUnsupported, "a tensor cannot be on {}", name);
  return &module.open_device(name);
}

const void* open_entry(std::string_view name) {
  for (const BuiltModule& built : built_modules()) {
    if (name == built.name) return load(built);
  }
  return nullptr;
}

std::vector<DeviceInfo> list_module_devices(const std::function<bool(std::string_view)>& asks) {
  std::vector<DeviceInfo> devices;
  for (const BuiltModule& built : built_modules()) {
    if (!built.is_backend || (asks && !asks(built.name))) continue;
    try {
      for (DeviceInfo& device : load_backend(built).list_devices()) devices.push_back(std::move(device));
    } catch (const Error& error) {
      devices.push_back({built.name, error.what(), false});
    }
  }
  return devices;
}

}  // namespace doppio::api
