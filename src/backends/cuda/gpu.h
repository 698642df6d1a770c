// One GPU: its context, our kernels on it, and its memory.
#pragma once

#include <map>
#include <vector>

#include "backends/cuda/driver.h"
#include "core/fork.h"
#include "runtime/backend.h"

struct cublasLtContext;

namespace doppio::cuda {

// It uses the device's primary context, which a host's own CUDA code shares.
class Gpu final : public Device {
 public:
  // Each is opened once and stays open: at exit, the driver may be gone before a destructor could run.
  static const Gpu& open(int index);

  static std::vector<DeviceInfo> list();

  const std::string& name() const override { return name_; }
  CUcontext context() const { return context_; }
  cublasLtContext* blas() const { return blas_; }

  // 86 for compute capability 8.6.
  int capability() const { return capability_; }

  int multiprocessors() const { return multiprocessors_; }

  // The most that a block can have.
  size_t shared_bytes() const { return shared_bytes_; }

  // Bytes a second, by the memory's clock and width.
  double bandwidth() const { return bandwidth_; }

  int cache_bytes() const { return cache_bytes_; }

  // "NVIDIA T4, compute capability 7.5".
  const std::string& description() const { return description_; }

  // A kernel of kernels/cuda, or null if the code for this GPU has none of that name. Needs the context.
  CUfunction find(const std::string& kernel) const;

  // How many clusters of this size fit at once, if each block fills a multiprocessor. `count` finds that out.
  int clusters_at_once(unsigned size, FunctionRef<int()> count) const;

  // Lets any GPU copy from whole pages of the host's memory by itself, for as long as the result lives. If
  // the system refuses, copies are only slower.
  std::shared_ptr<const void> pin(std::shared_ptr<std::byte> block, size_t bytes) const;

  std::shared_ptr<std::byte> allocate(size_t bytes) const override;
  std::shared_ptr<std::byte> allocate_zeros(size_t bytes) const override;
  uint64_t free_bytes() const override;
  void copy(void* target, const void* source, size_t bytes) const override;
  void check_range(const void* first, size_t bytes) const override;
  std::unique_ptr<Stream> create_stream(const Threads& threads) const override;

 private:
  explicit Gpu(int index);

  void load_kernels();

  std::string name_;
  std::string description_;
  int index_;
  int capability_ = 0;
  int multiprocessors_ = 0;
  int shared_bytes_ = 0;
  int cache_bytes_ = 0;
  double bandwidth_ = 0;
  CUcontext context_ = nullptr;
  std::vector<CUmodule> modules_;
  cublasLtContext* blas_ = nullptr;
  mutable Mutex mutex_;
  mutable std::map<std::string, CUfunction> found_;
  mutable std::map<unsigned, int> clusters_at_once_;
};

}  // namespace doppio::cuda
