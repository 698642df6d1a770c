// Dividing a kernel's scratch memory into arrays.
#pragma once

#include <utility>

#include "runtime/kernel.h"

namespace doppio {

template <typename T>
struct Scratch {
  size_t offset = 0;

  T* in(const Frame& frame) const { return reinterpret_cast<T*>(frame.scratch + offset); }
};

class ScratchLayout {
 public:
  static constexpr int64_t kAlignment = 256;

  template <typename T = std::byte>
  Scratch<T> reserve(int64_t count) {
    return {std::exchange(bytes_, bytes_ + round_up(count * int64_t{sizeof(T)}, kAlignment))};
  }

  size_t bytes() const { return bytes_; }

 private:
  size_t bytes_ = 0;
};

}  // namespace doppio
