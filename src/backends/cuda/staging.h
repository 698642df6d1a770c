// Copies between the host and a GPU. The driver copies ordinary memory on one thread, and waits for it;
// through pinned memory, the host's copy of one piece overlaps the transfer of the last, and the kernels'
// launch.
#pragma once

#include <vector>

#include "backends/cuda/driver.h"
#include "core/threads.h"

namespace doppio::cuda {

// Each method needs the context.
class Staging {
 public:
  explicit Staging(const Threads& threads) : threads_(threads), memory_(nullptr, driver().cuMemFreeHost) {}

  void upload(void* device, const void* host, size_t bytes, CUstream stream);
  void download(void* host, const void* device, size_t bytes, CUstream stream);

  // For a kernel that copies: pinned memory that has the host's bytes, or whose bytes the host will get. Null
  // as for reserve().
  const void* hold(const void* host, size_t bytes);
  void* expect(void* host, size_t bytes);

  // Once the downloads are done.
  void hand_over();

  // Once the stream is idle: that, and then it makes the room that was lacking.
  void deliver();
  void discard() noexcept;

  void release() { memory_.reset(); }

 private:
  struct Delivery {
    void* target;
    const std::byte* source;
    size_t bytes;
  };

  // Null if the driver can do as well alone, or there is no room yet.
  std::byte* reserve(const void* host, size_t bytes);
  void copy_on_host(void* target, const void* source, size_t bytes) const;

  const Threads& threads_;
  std::unique_ptr<void, decltype(Driver::cuMemFreeHost)> memory_;
  size_t capacity_ = 0;
  size_t wanted_ = 0;  // Since the stream was last idle.
  std::vector<Delivery> deliveries_;
};

}  // namespace doppio::cuda
