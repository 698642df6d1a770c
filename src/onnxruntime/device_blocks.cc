#include "onnxruntime/device_blocks.h"

#include <cstdlib>
#include <doppio/tensor.hpp>
#include <map>
#include <mutex>

namespace doppio::ort {
namespace {

struct DeviceBlocks {
  std::mutex mutex;
  std::map<void*, Tensor> by_address;
};

// It is never destroyed, since a program may free a block as it exits.
DeviceBlocks& device_blocks() {
  static auto* const blocks = new DeviceBlocks();
  return *blocks;
}

}  // namespace

void* take_device_block(const std::string& device, size_t size) noexcept {
  try {
    const std::unique_ptr<void, void (*)(void*)> zeros(std::calloc(size, 1), std::free);
    const Tensor block =
        Tensor::wrap(DOPPIO_UINT8, zeros.get(), {static_cast<int64_t>(size)}).copy_to(device);
    const std::lock_guard lock(device_blocks().mutex);
    return device_blocks().by_address.emplace(block.bytes(), block).first->first;
  } catch (const std::exception&) {
    return nullptr;
  }
}

void give_device_block(void* block) noexcept {
  const std::lock_guard lock(device_blocks().mutex);
  device_blocks().by_address.erase(block);
}

}  // namespace doppio::ort
