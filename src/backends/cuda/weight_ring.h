// Brings a run's streamed weights to the GPU ahead of their kernels, on a queue of its own.
#pragma once

#include <deque>
#include <optional>

#include "backends/cuda/driver.h"
#include "runtime/device.h"

namespace doppio::cuda {

// Each method needs the context.
class WeightRing {
 public:
  explicit WeightRing(const Device& device);

  // The next piece of a transfer starts at a multiple of this.
  static constexpr int64_t kAlignment = 256;

  void start(std::span<const Transfer* const> transfers);

  // The next transfer, for what is queued on `user` between the two calls.
  const std::byte* acquire(CUstream user);
  void release(CUstream user);

  // Waits for the copies of a run that ended early.
  void stop() noexcept;

 private:
  struct Arrival {
    size_t offset;
    size_t end;
    OwnedEvent event;
  };

  std::optional<size_t> find_room(size_t bytes) const;
  void fill();

  const Device& device_;
  OwnedStream stream_;
  OwnedEvent released_;
  std::shared_ptr<std::byte> memory_;
  size_t capacity_ = 0;
  std::span<const Transfer* const> waiting_;
  std::deque<Arrival> arrivals_;
};

}  // namespace doppio::cuda
