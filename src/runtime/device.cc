#include "runtime/device.h"

#include <cstring>

#include "core/error.h"

namespace doppio {

Stream::~Stream() = default;

void Stream::wait_for(void* /*other*/) { reject("this device takes no stream"); }

Device::~Device() = default;

std::shared_ptr<std::byte> Device::upload(const Tensor& constant) const {
  std::shared_ptr<std::byte> memory = allocate(constant.byte_count());
  if (constant.byte_count() > 0) copy(memory.get(), constant.bytes(), constant.byte_count());
  return memory;
}

Tensor allocate_on(const Device* device, DType dtype, const Shape& shape) {
  if (device == nullptr) return Tensor::allocate(dtype, shape);
  const std::shared_ptr<std::byte> memory = device->allocate(byte_count(dtype, shape));
  return Tensor::wrap_on(*device, dtype, shape, memory.get(), memory);
}

void copy_elements(const Tensor& target, const Tensor& source) {
  if (source.size() == 0 || target.bytes() == source.bytes()) return;
  if (const Device* device = target.device() != nullptr ? target.device() : source.device()) {
    device->copy(target.bytes(), source.bytes(), source.byte_count());
  } else {
    std::memcpy(target.bytes(), source.bytes(), source.byte_count());
  }
}

Tensor copy_to(const Device* device, const Tensor& tensor) {
  if (device == nullptr && tensor.device() == nullptr) return tensor.clone();
  Tensor copy = allocate_on(device, tensor.dtype(), tensor.shape());
  copy_elements(copy, tensor);
  return copy;
}

Tensor on_host(const Tensor& tensor) {
  return tensor.device() == nullptr ? tensor : copy_to(nullptr, tensor);
}

}  // namespace doppio
