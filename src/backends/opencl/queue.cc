#include "backends/opencl/queue.h"

#include <utility>

#include "backends/generator/generator.h"

namespace doppio::opencl {

Queue::Queue(const ClDevice& device)
    : device_(device),
      complaint_(device.allocate_zeros(sizeof(Complaint))),
      queue_(nullptr, clReleaseCommandQueue) {
  cl_int status = CL_SUCCESS;
  queue_.reset(clCreateCommandQueue(device.context(), device.id(), 0, &status));
  check(status, "create a queue");
}

Queue::Complaint Queue::take_complaint() {
  Complaint complaint = {};
  if (std::exchange(may_complain_, false)) device_.copy(&complaint, complaint_.get(), sizeof complaint);
  if (const Complaint none = {}; complaint.kind != generator::kNoGrievance)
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
  const Complaint complaint = take_complaint();
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the kernel only handed it back.
  const auto* node = reinterpret_cast<const char*>(static_cast<uintptr_t>(complaint.node));
  if (complaint.kind != generator::kNoGrievance)
    generator::reject_data(static_cast<generator::Grievance>(complaint.kind), node, complaint.index,
                           complaint.extent);
}

}  // namespace doppio::opencl
