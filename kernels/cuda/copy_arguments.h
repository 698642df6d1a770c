// The arguments of movement.cu's copy_list.
#pragma once

#include <cstdint>

namespace doppio::cuda {

// Copies that are independent of each other. Their addresses are multiples of kUnitBytes.
struct CopyList {
  static constexpr int kCapacity = 128;  // A kernel's arguments must fit 4 KiB.
  static constexpr int kUnitBytes = 16;
  static constexpr int kUnitsPerBlock = 1024;

  struct Copy {
    const void* source;
    void* target;
    uint32_t bytes;
    uint32_t first_block;
  };

  int count;
  Copy copies[kCapacity];
};

}  // namespace doppio::cuda
