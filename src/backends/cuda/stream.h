// A CUDA stream, and launching our kernels on it.
#pragma once

#include <optional>

#include "backends/cuda/driver.h"
#include "kernels/cuda/arguments.h"
#include "runtime/backend.h"

namespace doppio::cuda {

// A kernel of kernels/cuda, and its grid.
struct Launch {
  CUfunction function = nullptr;
  unsigned blocks = 0;
  unsigned threads = kBlockSize;
};

class CudaStream final : public Stream {
 public:
  explicit CudaStream(CUcontext context);
  ~CudaStream() override;

  static CudaStream& of(const Frame& frame) { return static_cast<CudaStream&>(*frame.stream); }

  void enter() override;
  void leave() noexcept override;
  void upload(void* device, const void* host, size_t bytes) override;
  void download(void* host, const void* device, size_t bytes) override;
  void synchronize() override;
  std::unique_ptr<Recording> record(FunctionRef<void()> enqueue) override;

  // For a library to queue work on.
  CUstream handle() {
    is_busy_ = true;
    return stream_.get();
  }

  // `arguments` points to the kernel's struct in kernels/cuda/arguments.h.
  void launch(const Launch& kernel, const void* arguments);
  void clear(void* device, size_t bytes);

  // What a kernel complains to. synchronize() turns that into an error naming `node`, which must live so
  // long.
  Reporter reporter(const std::string& node) const { return {device_complaint_, node.c_str()}; }

  // cuDNN's handle for this stream, which its first user creates.
  std::shared_ptr<void>& cudnn() { return cudnn_; }

 private:
  CUcontext context_;
  std::optional<ContextScope> scope_;
  std::unique_ptr<CUstream_st, decltype(Driver::cuStreamDestroy)> stream_;
  std::unique_ptr<void, decltype(Driver::cuMemFreeHost)> pinned_;
  Complaint* complaint_ = nullptr;
  Complaint* device_complaint_ = nullptr;
  std::shared_ptr<void> cudnn_;
  bool is_busy_ = false;
};

}  // namespace doppio::cuda
