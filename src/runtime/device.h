// A processor with a memory of its own, and the tensors there.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "core/function_ref.h"
#include "core/tensor.h"
#include "core/threads.h"

namespace doppio {

// Kernels that a stream can queue again, with the same addresses, for about the cost of one.
class Recording {
 public:
  virtual ~Recording() = default;
  virtual void replay() = 0;
};

// Weights on the host that a kernel wants on its device. The back end knows more of it.
struct Transfer {
  static constexpr size_t kRingBytes = size_t{256} << 20;  // For those that are on their way.

  size_t bytes = 0;
};

// A device's queue and library handles. One run at a time has it, though not always on the same thread.
class Stream {
 public:
  virtual ~Stream();

  // These bracket each use by a thread. leave() waits for the queue if the run failed, and must not throw.
  virtual void enter() = 0;
  virtual void leave() noexcept = 0;

  // Queued in order with the kernels. The host memory is valid until the next synchronize(), and may be a
  // tensor on the device instead.
  virtual void upload(void* device, const void* host, size_t bytes) = 0;
  virtual void download(void* host, const void* device, size_t bytes) = 0;

  // Waits for everything queued, and reports its errors.
  virtual void synchronize() = 0;

  // The second waits only for what was queued before the first, so that later kernels run beside the host.
  virtual void mark_downloads() {}
  virtual void await_downloads() { synchronize(); }

  // The run's kernels will ask for these, in this order. They last until leave().
  virtual void prefetch(std::span<const Transfer* const> /*transfers*/) {}

  // Holds back what is queued next until a stream of the caller's has done what it has now.
  virtual void wait_for(void* other);

  // Notes the kernels that `enqueue` queues, without running them. Null if it cannot.
  virtual std::unique_ptr<Recording> record(FunctionRef<void()> /*enqueue*/) { return nullptr; }
};

// The memory of a back end that does not compute in the host's. Any thread may call these.
class Device {
 public:
  virtual ~Device();

  // "cuda:0".
  virtual const std::string& name() const = 0;

  // Aligned to 256.
  virtual std::shared_ptr<std::byte> allocate(size_t bytes) const = 0;
  virtual std::shared_ptr<std::byte> allocate_zeros(size_t bytes) const = 0;
  virtual uint64_t free_bytes() const = 0;
  virtual uint64_t largest_allocation() const { return UINT64_MAX; }

  // Between the host's memory and its own, either way. It has finished when this returns.
  virtual void copy(void* target, const void* source, size_t bytes) const = 0;

  // Rejects a caller's range unless it is in this device's memory.
  virtual void check_range(const void* /*first*/, size_t /*bytes*/) const {}

  // `threads` outlive the stream.
  virtual std::unique_ptr<Stream> create_stream(const Threads& threads) const = 0;

  // A finished copy of a constant.
  std::shared_ptr<std::byte> upload(const Tensor& constant) const;
};

// Uninitialised, on `device` or, if that is null, on the host.
Tensor allocate_on(const Device* device, DType dtype, const Shape& shape);

// Between tensors of one size, wherever they are.
void copy_elements(const Tensor& target, const Tensor& source);

// A deep copy.
Tensor copy_to(const Device* device, const Tensor& tensor);

// The tensor itself, if it is there already.
Tensor on_host(const Tensor& tensor);

}  // namespace doppio
