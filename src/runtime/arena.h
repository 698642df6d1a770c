// Packing buffers with known lifetimes into one block of memory.
#pragma once

#include <cstddef>
#include <span>

namespace doppio {

// Enough for any vector load, cuDNN and cuBLASLt.
constexpr size_t kArenaAlignment = 256;

struct ArenaBuffer {
  size_t bytes = 0;
  size_t first_step = 0;
  size_t last_step = 0;
  size_t offset = 0;  // The result.
};

// Gives each buffer an offset, so that two that are alive at the same step never overlap, and returns the
// block's size. The buffers are in order of their first step.
size_t lay_out_arena(std::span<ArenaBuffer* const> buffers);

}  // namespace doppio
