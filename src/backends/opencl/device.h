// One OpenCL device: its context and its memory.
#pragma once

#include <CL/cl.h>

#include "runtime/address_space.h"
#include "runtime/backend.h"

namespace doppio::opencl {

// Fails with "OpenCL could not <action>: <reason>".
void check(cl_int status, const char* action);

using Location = AddressSpace<_cl_mem>::Location;

class ClDevice final : public Device {
 public:
  // Each is opened once and stays open: at exit, the driver may be gone before a destructor could run.
  static const ClDevice& open(int index);

  // GPUs come first.
  static std::vector<DeviceInfo> list();

  cl_device_id id() const { return id_; }
  cl_context context() const { return context_; }

  // The device, the platform and the driver's version.
  const std::string& description() const { return description_; }

  int64_t compute_units() const { return compute_units_; }
  int most_threads() const { return most_threads_; }

  // No buffer for an address of the host's, or for null.
  Location locate(const void* address) const { return addresses_.locate(address); }

  const std::string& name() const override { return name_; }
  std::shared_ptr<std::byte> allocate(size_t bytes) const override;
  std::shared_ptr<std::byte> allocate_zeros(size_t bytes) const override;
  uint64_t free_bytes() const override;
  void copy(void* target, const void* source, size_t bytes) const override;
  std::unique_ptr<Stream> create_stream(const Threads& threads) const override;

  // Does not wait.
  void enqueue_copy(cl_command_queue queue, void* target, const void* source, size_t bytes) const;

 private:
  ClDevice(int index, cl_device_id id);

  std::string name_;
  std::string description_;
  cl_device_id id_;
  int64_t compute_units_;
  int most_threads_;
  cl_context context_ = nullptr;
  cl_command_queue queue_ = nullptr;
  mutable AddressSpace<_cl_mem> addresses_;
};

}  // namespace doppio::opencl
