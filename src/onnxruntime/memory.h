// OrtMemoryInfo and OrtAllocator.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace doppio::ort {

enum class DeviceType : int { kCpu = 0, kGpu = 1 };

struct MemoryInfo {
  static MemoryInfo cuda(int id);

  bool is_on_gpu() const { return device_type == DeviceType::kGpu && !is_host_accessible; }
  std::string device() const { return is_on_gpu() ? "cuda:" + std::to_string(id) : "cpu"; }  // doppio's name.
  bool operator==(const MemoryInfo&) const = default;

  std::string name = "Cpu";
  int allocator_type = 0;
  int id = 0;
  int memory_type = 0;
  DeviceType device_type = DeviceType::kCpu;
  bool is_host_accessible = false;
};

// The members that every version of OrtAllocator starts with. A program may bring its own.
struct Allocator {
  uint32_t version;
  void* (*allocate)(Allocator* self, size_t size);
  void (*free)(Allocator* self, void* memory);
  const MemoryInfo* (*info)(const Allocator* self);
};

// Throws if the allocator has no memory. It gives null only for a size of zero.
void* allocate(Allocator& allocator, size_t size);

// With a NUL after it.
char* copy_text(Allocator& allocator, std::string_view text);

struct Deallocation {
  void operator()(void* memory) const { allocator->free(allocator, memory); }

  Allocator* allocator;
};

// An allocator's memory, which is freed unless it is released to the program.
template <typename T>
using Allocation = std::unique_ptr<T[], Deallocation>;

template <typename T>
Allocation<T> allocate_array(Allocator& allocator, size_t count) {
  return Allocation<T>(static_cast<T*>(allocate(allocator, count * sizeof(T))), Deallocation{&allocator});
}

}  // namespace doppio::ort
