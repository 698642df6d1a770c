#include "backends/opencl/device.h"

#include <bit>

#include "backends/opencl/queue.h"
#include "core/memory.h"

namespace doppio::opencl {
namespace {

template <typename T>
T number_of(cl_device_id device, cl_device_info name) {
  T value = {};
  check(clGetDeviceInfo(device, name, sizeof(T), &value, nullptr),
        "query the device");  // NOLINT(bugprone-sizeof-expression)
  return value;
}

// `query` is clGetDeviceInfo or clGetPlatformInfo.
template <typename Query, typename Object>
std::string text_of(Query query, Object object, cl_uint name) {
  size_t size = 0;
  check(query(object, name, 0, nullptr, &size), "query the device");
  std::string value(size, '\0');
  check(query(object, name, size, value.data(), nullptr), "query the device");
  return value.substr(0, value.find('\0'));
}

std::string describe_device(cl_device_id device) {
  return text(
      "{} ({}, {})", text_of(clGetDeviceInfo, device, CL_DEVICE_NAME),
      text_of(clGetPlatformInfo, number_of<cl_platform_id>(device, CL_DEVICE_PLATFORM), CL_PLATFORM_NAME),
      text_of(clGetDeviceInfo, device, CL_DRIVER_VERSION));
}

DeviceInfo::Kind kind_of(cl_device_id device) {
  if ((number_of<cl_device_type>(device, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_GPU) == 0)
    return DeviceInfo::kProcessor;
  return number_of<cl_bool>(device, CL_DEVICE_HOST_UNIFIED_MEMORY) != 0 ? DeviceInfo::kIntegrated
                                                                        : DeviceInfo::kDiscrete;
}

std::vector<cl_device_id> find_devices() {
  // With no driver installed, this fails and leaves the count alone.
  cl_uint count = 0;
  clGetPlatformIDs(0, nullptr, &count);
  std::vector<cl_platform_id> platforms(count);
  if (count > 0) check(clGetPlatformIDs(count, platforms.data(), nullptr), "list the platforms");

  std::vector<cl_device_id> devices;
  for (cl_platform_id platform : platforms) {
    if (clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 0, nullptr, &count) != CL_SUCCESS || count == 0)
      continue;
    devices.resize(devices.size() + count);
    check(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, count, &devices[devices.size() - count], nullptr),
          "list the devices");
  }
  if (devices.empty())
    fail(Fault::kDevice, "no OpenCL device was found: is the GPU's OpenCL driver installed?");
  std::stable_partition(devices.begin(), devices.end(),
                        [](cl_device_id device) { return kind_of(device) != DeviceInfo::kProcessor; });
  return devices;
}

}  // namespace

void check(cl_int status, const char* action) {
  if (status == CL_SUCCESS) return;
  if (status == CL_MEM_OBJECT_ALLOCATION_FAILURE || status == CL_OUT_OF_HOST_MEMORY ||
      status == CL_INVALID_BUFFER_SIZE) {
    fail(Fault::kLimit, "OpenCL could not {}: out of memory", action);
  }
  fail(Fault::kDevice, "OpenCL could not {}: error {}", action, status);
}

const ClDevice& ClDevice::open(int index) {
  static std::mutex mutex;
  static auto& opened = *new std::map<int, const ClDevice*>;
  const std::lock_guard lock(mutex);
  const std::vector<cl_device_id> devices = find_devices();
  if (index >= std::ssize(devices))
    fail(Fault::kDevice, "there is no opencl:{}: the last device is opencl:{}", index, devices.size() - 1);
  const ClDevice*& device = opened[index];
  if (device == nullptr) device = new ClDevice(index, devices[index]);
  return *device;
}

std::vector<DeviceInfo> ClDevice::list() {
  std::vector<DeviceInfo> devices;
  try {
    for (cl_device_id device : find_devices())
      devices.push_back({text("opencl:{}", devices.size()), describe_device(device), true, kind_of(device),
                         number_of<cl_ulong>(device, CL_DEVICE_GLOBAL_MEM_SIZE)});
  } catch (const Error& error) {
    devices.push_back({"opencl", error.what(), false});
  }
  return devices;
}

ClDevice::ClDevice(int index, cl_device_id id)
    : name_(text("opencl:{}", index)),
      description_(describe_device(id)),
      id_(id),
      compute_units_(number_of<cl_uint>(id, CL_DEVICE_MAX_COMPUTE_UNITS)),
      most_threads_(static_cast<int>(
          std::bit_floor(std::min<size_t>(number_of<size_t>(id, CL_DEVICE_MAX_WORK_GROUP_SIZE), 256)))) {
  cl_int status = CL_SUCCESS;
  context_ = clCreateContext(nullptr, 1, &id_, nullptr, nullptr, &status);
  check(status, "open the device");
  queue_ = clCreateCommandQueue(context_, id_, 0, &status);
  check(status, "create a queue");
}

std::shared_ptr<std::byte> ClDevice::allocate(size_t bytes) const {
  bytes = std::max<size_t>(bytes, 1);
  if (const auto most = number_of<cl_ulong>(id_, CL_DEVICE_MAX_MEM_ALLOC_SIZE); bytes > most) {
    fail(Fault::kLimit, "{} MiB are needed in one block, but {} allows {} MiB", bytes / kMebibyte + 1, name_,
         most / kMebibyte);
  }
  cl_int status = CL_SUCCESS;
  cl_mem buffer = clCreateBuffer(context_, CL_MEM_READ_WRITE, bytes, nullptr, &status);
  check(status, "allocate memory");
  return addresses_.add({buffer, clReleaseMemObject}, bytes);
}

std::shared_ptr<std::byte> ClDevice::allocate_zeros(size_t bytes) const {
  return upload(Tensor::zeros(DType::kUint8, {static_cast<int64_t>(bytes)}));
}

// OpenCL does not tell what other programs use.
uint64_t ClDevice::free_bytes() const {
  const auto bytes = number_of<cl_ulong>(id_, CL_DEVICE_GLOBAL_MEM_SIZE);
  return bytes - std::min<uint64_t>(bytes, addresses_.total_bytes());
}

void ClDevice::enqueue_copy(cl_command_queue queue, void* target, const void* source, size_t bytes) const {
  if (bytes == 0) return;
  const Location to = locate(target);
  const Location from = locate(source);
  if (from.buffer == nullptr) {
    check(clEnqueueWriteBuffer(queue, to.buffer, CL_FALSE, to.offset, bytes, source, 0, nullptr, nullptr),
          "copy to the device");
  } else if (to.buffer == nullptr) {
    check(clEnqueueReadBuffer(queue, from.buffer, CL_FALSE, from.offset, bytes, target, 0, nullptr, nullptr),
          "copy from the device");
  } else {
    check(clEnqueueCopyBuffer(queue, from.buffer, to.buffer, from.offset, to.offset, bytes, 0, nullptr,
                              nullptr),
          "copy a tensor");
  }
}

void ClDevice::copy(void* target, const void* source, size_t bytes) const {
  enqueue_copy(queue_, target, source, bytes);
  check(clFinish(queue_), "copy a tensor");
}

std::unique_ptr<Stream> ClDevice::create_stream(const Threads& /*threads*/) const {
  return std::make_unique<Queue>(*this);
}

}  // namespace doppio::opencl
