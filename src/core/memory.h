// Host memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace doppio {

constexpr size_t kMebibyte = size_t{1} << 20;

// A cache line, and the widest vector.
constexpr size_t kHostAlignment = 64;

// Uninitialised memory, aligned to kHostAlignment. Large blocks ask for huge pages, which make streaming
// weights cheaper and a first touch several times faster.
std::shared_ptr<std::byte> allocate_bytes(size_t size);

// Zeros that take no room until they are written.
std::shared_ptr<std::byte> allocate_zeros(size_t size);

// The machine's physical memory, in bytes.
uint64_t physical_memory();

// What this process could still take without swapping, within its cgroup's limit.
uint64_t available_memory();

}  // namespace doppio
