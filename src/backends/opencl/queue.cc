#include "backends/opencl/queue.h"

#include <utility>

namespace doppio::opencl {

Queue::Queue(const ClDevice& device)
    : device_(device),
      complaint_(device.allocate_zeros(sizeof(generator::Report))),
      queue_(nullptr, clReleaseCommandQueue) {
  cl_int status = CL_SUCCESS;
  queue_.reset(clCreateCommandQueue(device.context(), device.id(), 0, &status));
  check(status, "create a queue");
}

generator::Report Queue::take_complaint() {
  generator::Report complaint = {};
  if (std::exchange(may_complain_, false)) device_.copy(&complaint, complaint_.get(), sizeof complaint);
  if (const generator::Report none = {}; complaint.error != generator::DataError::kNone)
    device_.copy(complaint_.get(), &none, sizeof none);
  return complaint;
}

void Queue::leave() noexcept {
  clFinish(handle());
  try {
    take_complaint();
  } catch (const std::exception&) {
    may_complain_ = true;
  }
}

void Queue::synchronize() {
  check(clFinish(handle()), "finish the run");
  take_complaint().raise();
}

}  // namespace doppio::opencl
