#include "backends/vulkan/heap.h"

#include "core/memory.h"

namespace doppio::vulkan {
namespace {

constexpr size_t kSlabBytes = 16 * kMebibyte;
constexpr size_t kMostInSlab = kSlabBytes / 8;

std::string allocating(size_t bytes) { return text("allocate {} MiB", (bytes + kMebibyte - 1) / kMebibyte); }

// Among equals, the driver lists the better one first.
uint32_t choose_memory(const Capabilities& capabilities, uint32_t allowed, Buffer::Use use) {
  constexpr VkMemoryPropertyFlags kMappable =
      VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
  const bool is_staging = use == Buffer::Use::kStaging;
  const VkMemoryPropertyFlags needed = is_staging || capabilities.shares_memory ? kMappable : 0;
  for (const VkMemoryPropertyFlags wanted :
       {needed | (is_staging ? VK_MEMORY_PROPERTY_HOST_CACHED_BIT : 0), needed}) {
    for (uint32_t index = 0; index < capabilities.memory.memoryTypeCount; ++index) {
      const VkMemoryType& type = capabilities.memory.memoryTypes[index];
      if ((allowed >> index & 1) != 0 && (type.propertyFlags & wanted) == wanted &&
          (is_staging || type.heapIndex == capabilities.heap))
        return index;
    }
  }
  fail(Fault::kDevice, "{} has no memory for a buffer", capabilities.description);
}

}  // namespace

// It delegates, so that the destructor runs if a step fails.
Buffer::Buffer(VkDevice device, const Capabilities& capabilities, size_t bytes, Use use) : Buffer(device) {
  if (bytes > capabilities.largest_buffer) {
    fail(Fault::kLimit, "{} MiB are needed in one buffer, but {} allows {} MiB",
         (bytes + kMebibyte - 1) / kMebibyte, capabilities.description,
         capabilities.largest_buffer / kMebibyte);
  }
  const bool is_staging = use == Use::kStaging;
  const std::string action = allocating(bytes);
  VkBufferCreateInfo buffer = {.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                               .size = size_ = bytes,
                               .usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT};
  if (!is_staging)
    buffer.usage |= VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT;
  VkBuffer handle = VK_NULL_HANDLE;
  check(vkCreateBuffer(device, &buffer, nullptr, &handle), action.c_str());
  handle_ = handle;

  VkMemoryRequirements needs;
  vkGetBufferMemoryRequirements(device, handle_, &needs);
  const VkMemoryAllocateFlagsInfo flags = {.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                           .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
  const VkMemoryAllocateInfo request = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, is_staging ? nullptr : &flags,
                                        needs.size, choose_memory(capabilities, needs.memoryTypeBits, use)};
  VkDeviceMemory memory = VK_NULL_HANDLE;
  check(vkAllocateMemory(device, &request, nullptr, &memory), action.c_str());
  memory_ = memory;
  check(vkBindBufferMemory(device, handle_, memory_, 0), action.c_str());

  const VkBufferDeviceAddressInfo query = {VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO, nullptr, handle_};
  if (!is_staging) address_ = vkGetBufferDeviceAddress(device, &query);
  void* mapped = nullptr;
  if (is_staging || capabilities.shares_memory)
    check(vkMapMemory(device, memory_, 0, VK_WHOLE_SIZE, 0, &mapped), "map memory");
  mapped_ = static_cast<std::byte*>(mapped);
}

Buffer::~Buffer() {
  vkDestroyBuffer(device_, handle_, nullptr);
  vkFreeMemory(device_, memory_, nullptr);
}

// Some drivers would give the host's memory instead, or addresses with none behind them.
std::shared_ptr<std::byte> Heap::add_buffer(size_t bytes) {
  if (bytes <= capabilities_.largest_buffer &&
      used_bytes() + bytes > capabilities_.memory.memoryHeaps[capabilities_.heap].size)
    check(VK_ERROR_OUT_OF_DEVICE_MEMORY, allocating(bytes).c_str());
  return addresses_.add(std::make_shared<Buffer>(device_, capabilities_, bytes, Buffer::Use::kDevice), bytes);
}

std::shared_ptr<std::byte> Heap::allocate(size_t bytes) {
  bytes = round_up(static_cast<int64_t>(std::max<size_t>(bytes, 1)), kAlignment);
  if (bytes > kMostInSlab) return add_buffer(bytes);

  const std::lock_guard lock(mutex_);
  for (auto slab = slabs_.begin();; ++slab) {
    if (slab == slabs_.end()) slab = slabs_.insert(slab, {add_buffer(kSlabBytes), {{0, kSlabBytes}}});
    const auto gap =
        std::ranges::find_if(slab->gaps, [&](const auto& known) { return known.second >= bytes; });
    if (gap == slab->gaps.end()) continue;
    const size_t offset = gap->first + (gap->second -= bytes);
    if (gap->second == 0) slab->gaps.erase(gap);
    return {slab->memory.get() + offset, [=, this](std::byte*) { give_back(slab, offset, bytes); }};
  }
}

void Heap::give_back(std::list<Slab>::iterator slab, size_t offset, size_t bytes) {
  const std::lock_guard lock(mutex_);
  if (const auto next = slab->gaps.extract(offset + bytes)) bytes += next.mapped();
  auto gap = slab->gaps.lower_bound(offset);
  if (gap != slab->gaps.begin() && std::prev(gap)->first + std::prev(gap)->second == offset) {
    (--gap)->second += bytes;
  } else {
    gap = slab->gaps.emplace(offset, bytes).first;
  }
  if (gap->second == kSlabBytes && slabs_.size() > 1) slabs_.erase(slab);
}

}  // namespace doppio::vulkan
