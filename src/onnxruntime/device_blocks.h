// A GPU's memory for a program's allocator, which frees it by its address alone.
#pragma once

#include <cstddef>
#include <string>

namespace doppio::ort {

// Null if there is none.
void* take_device_block(const std::string& device, size_t size) noexcept;
void give_device_block(void* block) noexcept;

}  // namespace doppio::ort
