// OrtSession.
#pragma once

#include <doppio/model.hpp>

#include "onnxruntime/memory.h"

namespace doppio::ort {

// Copies share the model.
struct Session {
  Model model;
  MemoryInfo memory;  // Of the model's device.
  void* stream;
  std::map<std::string, int64_t> dimensions;  // Dynamic ones that are reported with a fixed size.
};

}  // namespace doppio::ort
