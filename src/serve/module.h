// What the command hands to the server, which is a module so that it can be a package of its own.
#pragma once

#include <chrono>
#include <doppio/doppio.hpp>
#include <functional>
#include <string>
#include <vector>

namespace doppio::serve {

struct Source {
  std::string name;
  std::string path;
};

struct Settings {
  bool is_on_gpu() const {
    std::string device = options.model.device;
    for (const Device& known : device == "auto" ? devices() : std::vector<Device>()) {
      if (known.is_best) device = known.name;
    }
    return !device.empty() && device != "cpu" && device != "xnnpack";
  }

  std::vector<Source> models;
  std::string folder;       // If it is not empty, the models are in it, and are loaded on demand.
  LanguageOptions options;  // Its `model` is for ONNX models too.
  std::string weights;      // See TranscriberOptions.
  int64_t max_batch;
  std::string batch_axis;  // Empty for any.
  std::chrono::seconds run_timeout;
  bool shares_cache;

  std::string host;
  uint16_t port;        // Zero for any that is free.
  std::string api_key;  // Empty for none.
  std::vector<std::string> allowed_hosts;
  std::vector<std::string> allowed_origins;
  size_t body_limit;
  size_t queue_limit;
  std::chrono::seconds client_timeout;

  std::function<void(const std::string& url)> on_ready;
  std::function<void(std::string_view message)> on_failure;  // From any thread.
};

struct Module {
  const char* build_id;          // The version, and a hash of the headers that lay out the settings.
  void (*run)(const Settings&);  // Returns once a signal has stopped it and its requests have ended.
  std::vector<Source> (*list_folder)(const std::string& folder);  // See models/folder.h.
};

}  // namespace doppio::serve

extern "C" DOPPIO_API const doppio::serve::Module* doppio_module_server();
