#include "onnxruntime/memory.h"

#include <malloc.h>
#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstdlib>

#include "onnxruntime/device_blocks.h"
#include "onnxruntime/entry.h"
#include "onnxruntime/session.h"

namespace doppio::ort {
namespace {

constexpr uint32_t kNvidiaVendor = 0x10de;
constexpr int kHostAccessibleMemory = 5;

// Keeps large blocks that were freed. A decoder asks for nearly the same sizes at each token, and the system
// would clear fresh pages more slowly than a kernel fills them. No thread waits for another, so a fork is
// safe.
class HostBlocks {
 public:
  void* take(size_t size) {
    if (size == 0 || size > PTRDIFF_MAX) return nullptr;
    // Room to grow by up to an eighth.
    const size_t step = size < kLarge ? kAlignment : std::bit_floor(size) / 8;
    size = (size + step - 1) / step * step;
    void* block = size < kLarge ? nullptr : reuse(size);
    return block != nullptr ? block : std::aligned_alloc(kAlignment, size);
  }

  void give(void* block) {
    const size_t size = malloc_usable_size(block);
    if (size < kLarge || size > kByteLimit || is_busy_.test_and_set()) return std::free(block);

    while (count_ == kept_.size() || bytes_ + size > kByteLimit) std::free(remove(0));
    kept_[count_++] = {block, size};
    bytes_ += size;
    is_busy_.clear();
  }

 private:
  static constexpr size_t kAlignment = 64;
  static constexpr size_t kLarge = 128 << 10;
  static constexpr size_t kByteLimit = 256 << 20;

  struct Block {
    void* memory;
    size_t size;
  };

  void* reuse(size_t size) {
    if (is_busy_.test_and_set()) return nullptr;
    void* found = nullptr;
    for (size_t index = count_; found == nullptr && index-- > 0;) {
      if (kept_[index].size >= size && kept_[index].size / 2 < size) found = remove(index);
    }
    is_busy_.clear();
    return found;
  }

  void* remove(size_t index) {
    const Block block = kept_[index];
    std::copy(kept_.begin() + index + 1, kept_.begin() + count_--, kept_.begin() + index);
    bytes_ -= block.size;
    return block.memory;
  }

  std::atomic_flag is_busy_;
  std::array<Block, 256> kept_{};  // The oldest first.
  size_t count_ = 0;
  size_t bytes_ = 0;
};

constinit HostBlocks host_blocks;

// Each lasts as long as the process, so a value may outlive its session.
class OwnAllocator : public Allocator {
 public:
  explicit OwnAllocator(MemoryInfo memory) : Allocator{1, take, give, describe}, memory_(std::move(memory)) {}

  const MemoryInfo& memory() const { return memory_; }

 private:
  static void* take(Allocator* base, size_t size) noexcept {
    auto& self = *static_cast<OwnAllocator*>(base);
    if (size == 0 || !self.memory_.is_on_gpu()) return host_blocks.take(size);
    return take_device_block(self.memory_.device(), size);
  }

  static void give(Allocator* base, void* block) noexcept {
    auto& self = *static_cast<OwnAllocator*>(base);
    if (!self.memory_.is_on_gpu()) return host_blocks.give(block);
    give_device_block(block);
  }

  static const MemoryInfo* describe(const Allocator* base) noexcept {
    return &static_cast<const OwnAllocator*>(base)->memory_;
  }

  [[maybe_unused]] void* later_functions_[8] = {};  // Those of later versions, which may be null.
  MemoryInfo memory_;
};

void default_allocator(Allocator*& result) {
  static auto* const allocator = new OwnAllocator({});
  result = allocator;
}

void session_allocator(const Session& session, const MemoryInfo& memory, Allocator*& result) {
  if (memory.is_on_gpu() && memory.device() != session.memory.device())
    reject("the session is on " + session.model.device() + ", and has no allocator for " + memory.device());

  // A list that only grows needs no lock. Two threads may each add the same one.
  struct Link {
    OwnAllocator allocator;
    Link* next;
  };
  static constinit std::atomic<Link*> first = nullptr;
  Link* link = first.load();
  while (link != nullptr && !(link->allocator.memory() == memory)) link = link->next;
  if (link == nullptr) {
    link = new Link{OwnAllocator(memory), first.load()};
    while (!first.compare_exchange_weak(link->next, link)) continue;
  }
  result = &link->allocator;
}

void create_memory_info(std::string_view name, int allocator_type, int id, int memory_type,
                        MemoryInfo*& result) {
  if (name != "Cpu" && name != "Cuda" && name != "CudaPinned")
    reject("there is no memory named " + in_quotes(name) + "; doppio has Cpu, Cuda and CudaPinned");
  const DeviceType device = name == "Cpu" ? DeviceType::kCpu : DeviceType::kGpu;
  result = new MemoryInfo{std::string(name), allocator_type, id, memory_type, device, name == "CudaPinned"};
}

void create_cpu_memory_info(int allocator_type, int memory_type, MemoryInfo*& result) {
  create_memory_info("Cpu", allocator_type, 0, memory_type, result);
}

void create_vendor_memory_info(std::string_view name, DeviceType device, uint32_t vendor, int id, int kind,
                               size_t /*alignment*/, int allocator_type, MemoryInfo*& result) {
  if (device != DeviceType::kCpu && (device != DeviceType::kGpu || vendor != kNvidiaVendor))
    refuse("the memory of a device other than the CPU and NVIDIA's GPUs");
  result = new MemoryInfo{std::string(name), allocator_type, id, 0, device, kind == kHostAccessibleMemory};
}

void compare_memory(const MemoryInfo& left, const MemoryInfo& right, int& result) {
  result = left == right ? 0 : -1;
}

void memory_name(const MemoryInfo& memory, const char*& result) { result = memory.name.c_str(); }

void memory_device_type(const MemoryInfo* memory, DeviceType* result) noexcept {
  if (memory != nullptr && result != nullptr) *result = memory->device_type;
}

int memory_kind(const MemoryInfo* memory) noexcept {
  return memory != nullptr && memory->is_host_accessible ? kHostAccessibleMemory : 0;
}

uint32_t memory_vendor(const MemoryInfo* memory) noexcept {
  return memory != nullptr && memory->device_type == DeviceType::kGpu ? kNvidiaVendor : 0;
}

void allocator_take(Allocator& allocator, size_t size, void*& result) { result = allocate(allocator, size); }
void allocator_give(Allocator& allocator, void* memory) { allocator.free(&allocator, memory); }
void allocator_info(const Allocator& allocator, const MemoryInfo*& result) {
  result = allocator.info(&allocator);
}

}  // namespace

MemoryInfo MemoryInfo::cuda(int id) { return {.name = "Cuda", .id = id, .device_type = DeviceType::kGpu}; }

void* allocate(Allocator& allocator, size_t size) {
  if (size == 0) return nullptr;
  void* memory = allocator.allocate(&allocator, size);
  if (memory == nullptr) reject("cannot allocate " + std::to_string(size) + " bytes", Code::kFail);
  return memory;
}

char* copy_text(Allocator& allocator, std::string_view text) {
  char* copy = static_cast<char*>(allocate(allocator, text.size() + 1));
  copy[text.copy(copy, text.size())] = '\0';
  return copy;
}

void add_memory_entries(Table& table) {
  table.add<create_memory_info>("CreateMemoryInfo");
  table.add<create_cpu_memory_info>("CreateCpuMemoryInfo");
  table.add<create_vendor_memory_info>("CreateMemoryInfo_V2");
  table.add_destructor<MemoryInfo>("ReleaseMemoryInfo");
  table.add<compare_memory>("CompareMemoryInfo");
  table.add<memory_name>("MemoryInfoGetName");
  table.add_getter<&MemoryInfo::id>("MemoryInfoGetId");
  table.add_getter<&MemoryInfo::memory_type>("MemoryInfoGetMemType");
  table.add_getter<&MemoryInfo::allocator_type>("MemoryInfoGetType");
  table.add_plain("MemoryInfoGetDeviceType", memory_device_type);
  table.add_plain("MemoryInfoGetDeviceMemType", memory_kind);
  table.add_plain("MemoryInfoGetVendorId", memory_vendor);

  table.add<default_allocator>("GetAllocatorWithDefaultOptions");
  table.add<session_allocator>("CreateAllocator");
  table.add<allocator_take>("AllocatorAlloc");
  table.add<allocator_give>("AllocatorFree");
  table.add<allocator_info>("AllocatorGetInfo");
  table.accept({"ReleaseAllocator"});
}

}  // namespace doppio::ort
