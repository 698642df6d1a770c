// Buffers, and the device's memory that plans and weights live in.
#pragma once

#include <list>

#include "backends/vulkan/capabilities.h"
#include "runtime/address_space.h"

namespace doppio::vulkan {

// With an allocation of its own.
class Buffer {
 public:
  enum class Use { kDevice, kStaging };

  Buffer(VkDevice device, const Capabilities& capabilities, size_t bytes, Use use);
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer();

  VkBuffer handle() const { return handle_; }
  size_t size() const { return size_; }
  uint64_t address() const { return address_; }  // For shaders. Zero for staging.
  std::byte* mapped() const { return mapped_; }  // Null if the host cannot reach it.

 private:
  explicit Buffer(VkDevice device) : device_(device) {}

  VkDevice device_;
  VkBuffer handle_ = VK_NULL_HANDLE;
  VkDeviceMemory memory_ = VK_NULL_HANDLE;
  size_t size_ = 0;
  uint64_t address_ = 0;
  std::byte* mapped_ = nullptr;
};

using Location = AddressSpace<Buffer>::Location;

// A driver may allow only 4096 allocations, and each is slow, so small ones share a slab.
class Heap {
 public:
  static constexpr size_t kAlignment = 256;

  Heap(VkDevice device, const Capabilities& capabilities) : device_(device), capabilities_(capabilities) {}

  std::shared_ptr<std::byte> allocate(size_t bytes);
  Location locate(const void* address) const { return addresses_.locate(address); }
  uint64_t used_bytes() const { return addresses_.total_bytes(); }

 private:
  struct Slab {
    std::shared_ptr<std::byte> memory;
    std::map<size_t, size_t> gaps;  // Their sizes, by where they start.
  };

  std::shared_ptr<std::byte> add_buffer(size_t bytes);
  void give_back(std::list<Slab>::iterator slab, size_t offset, size_t bytes);

  VkDevice device_;
  const Capabilities& capabilities_;
  AddressSpace<Buffer> addresses_;
  Mutex mutex_;
  std::list<Slab> slabs_;
};

}  // namespace doppio::vulkan
