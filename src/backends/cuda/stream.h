// A CUDA stream, and launching our kernels on it.
#pragma once

#include <optional>

#include "backends/cuda/staging.h"
#include "backends/cuda/weight_ring.h"
#include "kernels/cuda/arguments.h"
#include "kernels/cuda/copy_arguments.h"
#include "runtime/backend.h"
#include "runtime/native_stream.h"

namespace doppio::cuda {

// A kernel of kernels/cuda, and its grid.
struct Launch {
  CUfunction function = nullptr;
  unsigned blocks = 0;
  unsigned threads = kBlockSize;
  size_t shared_bytes = 0;
  bool overlaps =
      false;  // Whether it may start before the kernel before it ends; see kernels/cuda/overlap.cuh.

  // For a kernel that has a block for each multiprocessor, with room for two: two of its own on one would
  // take twice as long. After another such kernel, each has one place free. Otherwise it takes this much
  // shared memory, so that only a block of the next kernel fits beside it.
  size_t solitary_bytes = 0;

  unsigned cluster = 1;  // So many blocks in a row run together, and can read each other's shared memory.

  // How many such clusters the GPU has room for.
  int clusters_at_once() const;
};

class CudaStream final : public NativeStream {
 public:
  static constexpr int kCounters = 1024;

  CudaStream(const Device& device, CUcontext context, CUfunction copy_list, const Threads& threads);
  ~CudaStream() override;

  static CudaStream& of(const Frame& frame) { return static_cast<CudaStream&>(*frame.stream); }

  void enter() override;
  void leave() noexcept override;
  void upload(void* device, const void* host, size_t bytes) override;
  void download(void* host, const void* device, size_t bytes) override;
  void synchronize() override;
  void mark_downloads() override;
  void await_downloads() override;
  void prefetch(std::span<const Transfer* const> transfers) override;
  void wait_for(void* other) override;
  std::unique_ptr<Recording> record(FunctionRef<void()> enqueue) override;
  void lend(FunctionRef<void(void*)> use) override;
  std::unique_ptr<Event> mark() override;

  // For a library to queue work on.
  CUstream handle() {
    if (copies_.count > 0) launch_copies();
    is_busy_ = true;
    last_ = {};
    return stream_.get();
  }

  // After prefetch().
  WeightRing& ring() { return *ring_; }

  // `arguments` points to the kernel's struct in kernels/cuda/arguments.h.
  void launch(const Launch& kernel, const void* arguments);

  // Whether the last kernel lets the next one start before its own end.
  bool admits_early() const { return last_.overlaps; }

  void copy(void* target, const void* source, size_t bytes);
  void clear(void* device, size_t bytes);

  // What a kernel complains to. synchronize() turns that into an error naming `node`, which must live so
  // long.
  Reporter reporter(const std::string& node) const { return {device_complaint_, node.c_str()}; }

  // For a kernel's blocks to learn which of them is last. They are zero, and it must leave them so.
  unsigned* counters() const { return reinterpret_cast<unsigned*>(counters_.get()); }

  // cuDNN's handle for this stream, which its first user creates.
  std::shared_ptr<void>& cudnn() { return cudnn_; }

 private:
  // A run's inputs, or its outputs, that are small or on the GPU wait in a list until other work is queued.
  // One launch then copies them all. False if the list cannot take this one.
  bool list_copy(void* target, const void* source, size_t bytes, bool is_upload);
  void launch_copies();

  const Device& device_;
  CUcontext context_;
  std::shared_ptr<std::byte> counters_;
  std::optional<ContextScope> scope_;
  OwnedStream stream_;
  std::unique_ptr<void, decltype(Driver::cuMemFreeHost)> pinned_;
  OwnedEvent event_;
  Staging staging_;
  std::unique_ptr<WeightRing> ring_;
  Complaint* complaint_ = nullptr;
  Complaint* device_complaint_ = nullptr;
  std::shared_ptr<void> cudnn_;
  Launch copy_launch_;
  CopyList copies_ = {};
  bool are_uploads_ = false;
  bool is_busy_ = false;
  Launch last_;  // Empty if other work has been queued since.
};

}  // namespace doppio::cuda
