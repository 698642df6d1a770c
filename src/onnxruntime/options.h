// OrtSessionOptions.
#pragma once

#include <map>
#include <optional>

#include "onnxruntime/environment.h"
#include "onnxruntime/value.h"

namespace doppio::ort {

using Settings = std::map<std::string, std::string, std::less<>>;

struct Provider {
  std::string device;  // doppio's name.
  MemoryInfo memory = {};
  void* stream = nullptr;
};

struct SessionOptions {
  int threads = 0;
  bool has_own_threads = true;
  std::optional<Provider> provider;  // The first that was appended. doppio leaves the rest to the CPU.
  Logger logger = {.level = -1};     // What is not set comes from the environment.
  Settings settings;
  std::map<std::string, int64_t> dimensions;
  std::map<std::string, Value> weights;
  std::map<std::string, std::string_view> files;
};

}  // namespace doppio::ort
