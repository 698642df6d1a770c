// An OpenCL command queue, which runs in order.
#pragma once

#include "backends/generator/generator.h"
#include "backends/opencl/device.h"

namespace doppio::opencl {

class Queue final : public Stream {
 public:
  explicit Queue(const ClDevice& device);

  static Queue& of(const Frame& frame) { return static_cast<Queue&>(*frame.stream); }

  void enter() override {}
  void leave() noexcept override;
  void upload(void* device, const void* host, size_t bytes) override {
    device_.enqueue_copy(handle(), device, host, bytes);
  }
  void download(void* host, const void* device, size_t bytes) override {
    device_.enqueue_copy(handle(), host, device, bytes);
  }
  void synchronize() override;

  const ClDevice& device() const { return device_; }
  cl_command_queue handle() const { return queue_.get(); }

  // What a kernel complains to. synchronize() turns that into an error.
  cl_mem complaint() const { return device_.locate(complaint_.get()).buffer; }
  void expect_complaints() { may_complain_ = true; }

 private:
  generator::Report take_complaint();

  const ClDevice& device_;
  std::shared_ptr<std::byte> complaint_;
  std::unique_ptr<_cl_command_queue, decltype(&clReleaseCommandQueue)> queue_;
  bool may_complain_ = false;
};

}  // namespace doppio::opencl
