#include "backends/cuda/gpu.h"

#include <map>
#include <mutex>

#include "backends/cuda/gemm.h"
#include "backends/cuda/stream.h"
#include "core/build_hints.h"
#include "core/memory.h"
#include "kernels/cuda/images.h"

namespace doppio::cuda {
namespace {

constexpr int kMinorsPerMajor = 10;

int count_devices() {
  int count = 0;
  check(driver().cuDeviceGetCount(&count), "count the GPUs");
  return count;
}

CUdevice device_at(int index) {
  const int count = count_devices();
  if (index >= count) {
    fail(Fault::kDevice, "there is no cuda:{}: the driver shows {} GPU{}", index, count,
         count == 1 ? "" : "s");
  }
  CUdevice device = 0;
  check(driver().cuDeviceGet(&device, index), "find the GPU");
  return device;
}

int attribute_of(CUdevice device, CUdevice_attribute attribute) {
  int value = 0;
  check(driver().cuDeviceGetAttribute(&value, attribute, device), "query the GPU");
  return value;
}

int capability_of(CUdevice device) {
  return attribute_of(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) * kMinorsPerMajor +
         attribute_of(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
}

std::string spell(int capability) {
  return text("{}.{}", capability / kMinorsPerMajor, capability % kMinorsPerMajor);
}

std::string describe_device(CUdevice device) {
  char name[256] = {};
  check(driver().cuDeviceGetName(name, sizeof name - 1, device), "query the GPU");
  return text("{}, compute capability {}", static_cast<const char*>(name), spell(capability_of(device)));
}

}  // namespace

const Gpu& Gpu::open(int index) {
  static std::mutex mutex;
  static auto& opened = *new std::map<int, const Gpu*>;
  const std::lock_guard lock(mutex);
  const Gpu*& gpu = opened[index];
  if (gpu == nullptr) gpu = new Gpu(index);
  return *gpu;
}

std::vector<DeviceInfo> Gpu::list() {
  std::vector<DeviceInfo> devices;
  try {
    for (int index = 0; index == 0 || index < count_devices(); ++index) {
      const CUdevice device = device_at(index);
      size_t bytes = 0;
      check(driver().cuDeviceTotalMem(&bytes, device), "query the GPU");
      const bool is_integrated = attribute_of(device, CU_DEVICE_ATTRIBUTE_INTEGRATED) != 0;
      devices.push_back({text("cuda:{}", index),
                         text("{}, {} MiB", describe_device(device), bytes / kMebibyte), true,
                         is_integrated ? DeviceInfo::kIntegrated : DeviceInfo::kDiscrete, bytes});
    }
  } catch (const Error& error) {
    devices.push_back({"cuda", error.what(), false});
  }
  return devices;
}

Gpu::Gpu(int index) : name_(text("cuda:{}", index)), index_(index) {
  const CUdevice device = device_at(index);
  description_ = describe_device(device);
  capability_ = capability_of(device);
  multiprocessors_ = attribute_of(device, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  shared_bytes_ = attribute_of(device, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  cache_bytes_ = attribute_of(device, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
  constexpr double kBytesForKilohertzAndBit = 2 * 1000.0 / 8;
  bandwidth_ = kBytesForKilohertzAndBit * attribute_of(device, CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE) *
               attribute_of(device, CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH);
  check(driver().cuDevicePrimaryCtxRetain(&context_, device), "open the GPU");

  const ContextScope scope(context_);
  load_kernels();
  blas_ = create_blas();
}

void Gpu::load_kernels() {
  for (const void* image : kImages) {
    CUmodule module = nullptr;
    const CUresult result = driver().cuModuleLoadData(&module, image);
    if (result == CUDA_ERROR_NO_BINARY_FOR_GPU || result == CUDA_ERROR_INVALID_PTX ||
        result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION) {
      fail(Fault::kDevice, "{} ({}) cannot run this build's kernels, which are for {}: {}", name_,
           description_, DOPPIO_CUDA_ARCHS, hint_to_add_architecture(spell(capability_)));
    }
    check(result, "load the kernels");
    modules_.push_back(module);
  }
}

CUfunction Gpu::find(const std::string& kernel) const {
  const std::lock_guard lock(mutex_);
  if (const auto known = found_.find(kernel); known != found_.end()) return known->second;
  for (CUmodule module : modules_) {
    CUfunction function = nullptr;
    const CUresult result = driver().cuModuleGetFunction(&function, module, kernel.c_str());
    if (result == CUDA_ERROR_NOT_FOUND) continue;
    check(result, "load a kernel");
    return found_[kernel] = function;
  }
  return found_[kernel] = nullptr;
}

int Gpu::clusters_at_once(unsigned size, FunctionRef<int()> count) const {
  const std::lock_guard lock(mutex_);
  if (!clusters_at_once_.contains(size)) clusters_at_once_.emplace(size, count());
  return clusters_at_once_.at(size);
}

std::shared_ptr<std::byte> Gpu::allocate(size_t bytes) const {
  const ContextScope scope(context_);
  CUdeviceptr address = 0;
  const CUresult result = driver().cuMemAlloc(&address, std::max<size_t>(bytes, 1));
  if (result == CUDA_ERROR_OUT_OF_MEMORY) {
    size_t free = 0;
    size_t total = 0;
    driver().cuMemGetInfo(&free, &total);
    fail(Fault::kLimit, "{} is out of memory: {} MiB more are needed, and {} of its {} MiB are free", name_,
         (bytes - 1) / kMebibyte + 1, free / kMebibyte, total / kMebibyte);
  }
  check(result, "allocate memory");

  const auto release = [context = context_](std::byte* memory) {
    const ContextScope inner_scope(context);
    driver().cuMemFree(address_of(memory));
  };
  // NOLINTNEXTLINE(performance-no-int-to-ptr): a device's addresses are numbers to the host.
  return {reinterpret_cast<std::byte*>(address), release};
}

std::shared_ptr<std::byte> Gpu::allocate_zeros(size_t bytes) const {
  std::shared_ptr<std::byte> memory = allocate(bytes);
  const ContextScope scope(context_);
  check(driver().cuMemsetD8Async(address_of(memory.get()), 0, bytes, CU_STREAM_PER_THREAD), "clear memory");
  check(driver().cuStreamSynchronize(CU_STREAM_PER_THREAD), "clear memory");
  return memory;
}

std::shared_ptr<const void> Gpu::pin(std::shared_ptr<std::byte> block, size_t bytes) const {
  static std::mutex mutex;
  static auto& users = *new std::map<void*, int>;
  void* first = block.get();
  const ContextScope scope(context_);
  {
    const std::lock_guard lock(mutex);
    if (!users.contains(first) &&
        driver().cuMemHostRegister(
            first, bytes, CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP) != CUDA_SUCCESS)
      return block;
    ++users[first];
  }
  return std::shared_ptr<void>(first, [context = context_, block](void* memory) mutable {
    const ContextScope inner_scope(context);
    const std::lock_guard lock(mutex);
    if (--users[memory] == 0) {
      driver().cuMemHostUnregister(memory);
      users.erase(memory);
    }
    block = nullptr;
  });
}

uint64_t Gpu::free_bytes() const {
  const ContextScope scope(context_);
  size_t free = 0;
  size_t total = 0;
  check(driver().cuMemGetInfo(&free, &total), "query the GPU");
  return free;
}

void Gpu::copy(void* target, const void* source, size_t bytes) const {
  const ContextScope scope(context_);
  check(driver().cuMemcpyAsync(address_of(target), address_of(source), bytes, CU_STREAM_PER_THREAD),
        "copy a tensor");
  check(driver().cuStreamSynchronize(CU_STREAM_PER_THREAD), "copy a tensor");
}

void Gpu::check_range(const void* first, size_t bytes) const {
  const ContextScope scope(context_);
  for (const void* byte :
       {first, static_cast<const void*>(static_cast<const std::byte*>(first) + bytes - 1)}) {
    const Place place = place_of(byte);
    if (place.type != CU_MEMORYTYPE_DEVICE || place.device != index_) {
      reject("the {} bytes at {} are not in the memory of {}", bytes, first, name_);
    }
  }
}

std::unique_ptr<Stream> Gpu::create_stream(const Threads& threads) const {
  const ContextScope scope(context_);
  return std::make_unique<CudaStream>(*this, threads);
}

}  // namespace doppio::cuda
