#include "backends/vulkan/gpu.h"

#include "backends/vulkan/stream.h"
#include "core/memory.h"

namespace doppio::vulkan {

const Gpu& Gpu::open(int index) {
  static Mutex mutex;
  static auto& opened = *new std::map<int, const Gpu*>;
  const std::vector<Capabilities>& devices = find_devices();
  if (index >= std::ssize(devices))
    fail(Fault::kDevice, "there is no vulkan:{}: the last device is vulkan:{}", index, devices.size() - 1);
  const Capabilities& device = devices[index];
  if (!device.lack.empty())
    fail(Fault::kDevice, "vulkan:{} is {}, and {}", index, device.description, device.lack);

  const std::lock_guard lock(mutex);
  const Gpu*& gpu = opened[index];
  if (gpu == nullptr) gpu = new Gpu(index, device);
  return *gpu;
}

std::vector<DeviceInfo> Gpu::list() {
  std::vector<DeviceInfo> devices;
  try {
    for (const Capabilities& device : find_devices()) {
      const uint64_t bytes = device.memory.memoryHeaps[device.heap].size;
      const std::string details =
          device.lack.empty() ? text("{} MiB, {}", bytes / kMebibyte, device.features()) : device.lack;
      devices.push_back({text("vulkan:{}", devices.size()),
                         text("{}, {}{}", device.description,
                              device.kind == DeviceInfo::kProcessor ? "software, " : "", details),
                         device.lack.empty(), device.kind, bytes});
    }
  } catch (const Error& error) {
    devices.push_back({"vulkan", error.what(), false});
  }
  return devices;
}

Gpu::Gpu(int index, const Capabilities& capabilities)
    : name_(text("vulkan:{}", index)),
      capabilities_(capabilities),
      handle_(capabilities.create_device()),
      heap_(handle_, capabilities),
      pipelines_(handle_, capabilities) {
  vkGetDeviceQueue(handle_, capabilities.queue_family, 0, &queue_);
}

Gpu::~Gpu() = default;

uint64_t Gpu::address_of(const void* address) const {
  const auto [buffer, offset] = locate(address);
  return buffer != nullptr ? buffer->address() + offset : 0;
}

void Gpu::submit(std::span<const VkCommandBuffer> commands, VkFence fence) const {
  const VkSubmitInfo submission = {.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                                   .commandBufferCount = static_cast<uint32_t>(commands.size()),
                                   .pCommandBuffers = commands.data()};
  const std::lock_guard lock(queue_mutex_);
  check(vkQueueSubmit(queue_, 1, &submission, fence), "start the run");
}

void Gpu::wait_until_idle() const noexcept {
  const std::lock_guard lock(queue_mutex_);
  vkQueueWaitIdle(queue_);
}

void Gpu::transfer(FunctionRef<void(CommandStream&)> enqueue) const {
  const std::lock_guard lock(transfer_mutex_);
  if (!transfers_) transfers_ = std::make_unique<CommandStream>(*this, nullptr);
  const std::unique_ptr<CommandStream, void (*)(CommandStream*)> use(transfers_.get(),
                                                                     [](auto* stream) { stream->leave(); });
  enqueue(*transfers_);
  transfers_->synchronize();
}

std::shared_ptr<std::byte> Gpu::allocate_zeros(size_t bytes) const {
  std::shared_ptr<std::byte> memory = allocate(bytes);
  transfer([&](CommandStream& stream) { stream.clear(memory.get(), bytes); });
  return memory;
}

std::shared_ptr<std::byte> Gpu::allocate_filled(size_t bytes, FunctionRef<void(std::byte*)> fill) const {
  std::shared_ptr<std::byte> memory = allocate(bytes);
  if (const auto [buffer, offset] = locate(memory.get()); buffer->mapped() != nullptr) {
    fill(buffer->mapped() + offset);
  } else {
    const std::shared_ptr<std::byte> filled = allocate_bytes(bytes);
    fill(filled.get());
    copy(memory.get(), filled.get(), bytes);
  }
  return memory;
}

// In parts, so that little staging memory stays.
void Gpu::copy(void* target, const void* source, size_t bytes) const {
  constexpr size_t kPartBytes = 16 * kMebibyte;
  for (size_t done = 0; done < bytes; done += kPartBytes) {
    transfer([&](CommandStream& stream) {
      stream.copy(static_cast<std::byte*>(target) + done, static_cast<const std::byte*>(source) + done,
                  std::min(kPartBytes, bytes - done));
    });
  }
}

// A driver without a budget does not tell what other programs use. Shared memory is also the host's.
uint64_t Gpu::free_bytes() const {
  const uint32_t heap = capabilities_.heap;
  VkPhysicalDeviceMemoryBudgetPropertiesEXT budget = {
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT};
  budget.heapBudget[heap] = capabilities_.memory.memoryHeaps[heap].size;
  budget.heapUsage[heap] = heap_.used_bytes();
  VkPhysicalDeviceMemoryProperties2 properties = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2,
                                                  &budget};
  if (capabilities_.reports_budget) vkGetPhysicalDeviceMemoryProperties2(capabilities_.physical, &properties);
  const uint64_t free = budget.heapBudget[heap] - std::min(budget.heapBudget[heap], budget.heapUsage[heap]);
  return capabilities_.kind == DeviceInfo::kDiscrete || capabilities_.reports_budget
             ? free
             : std::min(free, available_memory());
}

void Gpu::check_range(const void* first, size_t bytes) const {
  const auto [buffer, offset] = locate(first);
  if (bytes > 0 && (buffer == nullptr || bytes > buffer->size() - offset))
    reject("{} bytes at {} are not in the memory of {}", bytes, first, name_);
}

std::unique_ptr<Stream> Gpu::create_stream(const Threads& threads) const {
  return std::make_unique<CommandStream>(*this, &threads);
}

}  // namespace doppio::vulkan
