// One Vulkan device: its queue, its memory and its pipelines.
#pragma once

#include "backends/vulkan/heap.h"
#include "backends/vulkan/pipelines.h"

namespace doppio::vulkan {

class CommandStream;

class Gpu final : public Device {
 public:
  // Each is opened once and stays open, as the instance does.
  static const Gpu& open(int index);

  static std::vector<DeviceInfo> list();

  ~Gpu() override;

  const Capabilities& capabilities() const { return capabilities_; }
  VkDevice handle() const { return handle_; }
  Pipelines& pipelines() const { return pipelines_; }

  // No buffer for an address of the host's, or for null.
  Location locate(const void* address) const { return heap_.locate(address); }

  // As a shader sees it. Zero for null.
  uint64_t address_of(const void* address) const;

  // New memory that `fill` writes: in place, if the host shares it.
  std::shared_ptr<std::byte> allocate_filled(size_t bytes, FunctionRef<void(std::byte*)> fill) const;

  // `fence` may be null.
  void submit(std::span<const VkCommandBuffer> commands, VkFence fence) const;
  void wait_until_idle() const noexcept;

  const std::string& name() const override { return name_; }
  std::shared_ptr<std::byte> allocate(size_t bytes) const override { return heap_.allocate(bytes); }
  std::shared_ptr<std::byte> allocate_zeros(size_t bytes) const override;
  uint64_t free_bytes() const override;
  uint64_t largest_allocation() const override { return capabilities_.largest_buffer - Heap::kAlignment; }
  void copy(void* target, const void* source, size_t bytes) const override;
  void check_range(const void* first, size_t bytes) const override;
  std::unique_ptr<Stream> create_stream(const Threads& threads) const override;

 private:
  Gpu(int index, const Capabilities& capabilities);

  // Queues work on the device's own stream, and waits for it.
  void transfer(FunctionRef<void(CommandStream&)> enqueue) const;

  std::string name_;
  const Capabilities& capabilities_;
  VkDevice handle_;
  VkQueue queue_ = VK_NULL_HANDLE;
  mutable Mutex queue_mutex_;
  mutable Heap heap_;
  mutable Pipelines pipelines_;
  mutable Mutex transfer_mutex_;
  mutable std::unique_ptr<CommandStream> transfers_;
};

}  // namespace doppio::vulkan
