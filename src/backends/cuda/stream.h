// A CUDA stream, and launching our kernels on it.
#pragma once

#include <optional>

#include "backends/cuda/persistent.h"
#include "backends/cuda/staging.h"
#include "backends/cuda/weight_ring.h"
#include "kernels/cuda/arguments.h"
#include "kernels/cuda/copy_arguments.h"
#include "runtime/backend.h"
#include "runtime/native_stream.h"

namespace doppio::cuda {

class CudaStream final : public NativeStream {
 public:
  static constexpr int kCounters = 1024;

  CudaStream(const Gpu& gpu, const Threads& threads);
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
    launch_waiting();
    is_busy_ = true;
    last_ = {};
    return stream_.get();
  }

  // After prefetch().
  WeightRing& ring() { return *ring_; }

  // `arguments` points to the kernel's struct in kernels/cuda/arguments.h.
  void launch(const Launch& kernel, const void* arguments);

  // The same, but it may wait for more, so that one persistent kernel runs them all.
  void launch_phase(const PhaseLaunch& phase);

  // A copy on the GPU, which lasts as long as the kernels that are queued or recorded next.
  const void* keep(std::span<const std::byte> bytes);

  void copy(void* target, const void* source, size_t bytes);
  void clear(void* device, size_t bytes, uint8_t byte = 0);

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
  void launch_phases();

  // At most one of the lists has anything.
  void launch_waiting() {
    if (copies_.count > 0) launch_copies();
    launch_phases();
  }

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
  PersistentKernel persistent_;
  std::vector<PhaseLaunch> phases_;
  std::vector<std::shared_ptr<std::byte>> kept_;
  bool are_uploads_ = false;
  bool is_busy_ = false;
  Launch last_;  // Empty if other work has been queued since.
};

}  // namespace doppio::cuda
