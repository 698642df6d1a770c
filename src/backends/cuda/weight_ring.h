// Brings a run's streamed weights to the GPU ahead of their kernels, on a queue of its own.
#pragma once

#include <deque>
#include <optional>

#include "backends/cuda/driver.h"
#include "kernels/cuda/panels.h"
#include "runtime/device.h"

namespace doppio::cuda {

// Every Transfer of this back end is one.
class Shipment : public Transfer {
 public:
  virtual ~Shipment() = default;

  // Queues its copies. It may leave experts out, and returns those that it sends.
  virtual ExpertSet send(std::byte* target, CUstream stream) const = 0;
};

// Each method needs the context.
class WeightRing {
 public:
  explicit WeightRing(const Device& device);

  struct Arrival {
    std::byte* memory;
    size_t bytes;
    ExpertSet sent;
    OwnedEvent event;
  };

  void start(std::span<const Transfer* const> transfers);

  // The next transfer, for what is queued on `user` between the two calls.
  const Arrival& acquire(CUstream user);
  void release(CUstream user);

  // Waits for the copies of a run that ended early.
  void stop() noexcept;

 private:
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
