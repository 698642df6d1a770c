// OrtValue.
#pragma once

#include "onnxruntime/memory.h"
#include "onnxruntime/types.h"

namespace doppio::ort {

// Copies share their elements.
struct Value {
  // One of doppio's results, which is in `memory` if it holds numbers.
  static Value from(Tensor tensor, const MemoryInfo& memory = {});

  Kind kind() const;

  // As doppio takes it.
  Tensor to_tensor() const;

  Tensor tensor = {};  // For strings it gives only the type and shape.
  MemoryInfo memory = {};
  std::shared_ptr<std::vector<std::string>> strings =
      nullptr;                              // A program may change them, unlike a Tensor's.
  std::shared_ptr<void> storage = nullptr;  // What the tensor wraps, if an allocator gave it.
};

// A tensor in an allocator's memory. Its numbers are not initialised.
Value allocate_value(Allocator& allocator, DType dtype, const Shape& shape);

}  // namespace doppio::ort
