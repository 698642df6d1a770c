// Plans have addresses, but OpenCL has only buffers, and a Vulkan device's addresses may equal the host's. So
// each buffer gets a range of the host's addresses, with no memory behind it.
#pragma once

#include <sys/mman.h>

#include <map>
#include <memory>

#include "core/fork.h"

namespace doppio {

// It must outlive its ranges.
template <typename Buffer>
class AddressSpace {
 public:
  struct Location {
    Buffer* buffer = nullptr;
    size_t offset = 0;
  };

  // The range owns the buffer.
  std::shared_ptr<std::byte> add(std::shared_ptr<Buffer> buffer, size_t bytes) {
    void* range = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (range == MAP_FAILED) throw std::bad_alloc();
    std::shared_ptr<std::byte> addresses(static_cast<std::byte*>(range), [this, bytes](std::byte* first) {
      const std::lock_guard lock(mutex_);
      ranges_.erase(first);
      munmap(first, bytes);
    });
    const std::lock_guard lock(mutex_);
    ranges_[addresses.get()] = {std::move(buffer), bytes};
    return addresses;
  }

  // No buffer for an address of the host's, or for null.
  Location locate(const void* address) const {
    const std::lock_guard lock(mutex_);
    const auto range = ranges_.lower_bound(static_cast<const std::byte*>(address));
    if (range == ranges_.end()) return {};
    const size_t offset = reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(range->first);
    return offset < range->second.bytes ? Location{range->second.buffer.get(), offset} : Location();
  }

  uint64_t total_bytes() const {
    const std::lock_guard lock(mutex_);
    uint64_t total = 0;
    for (const auto& [first, range] : ranges_) total += range.bytes;
    return total;
  }

 private:
  struct Range {
    std::shared_ptr<Buffer> buffer;
    size_t bytes;
  };

  mutable Mutex mutex_;
  std::map<const std::byte*, Range, std::greater<>> ranges_;
};

}  // namespace doppio
