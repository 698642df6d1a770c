// Joining launches for one token into the kernel of kernels/cuda/persistent.cu.
#pragma once

#include <span>
#include <variant>

#include "backends/cuda/gpu.h"
#include "backends/cuda/launch.h"
#include "kernels/cuda/persistent_arguments.h"

namespace doppio::cuda {

class CudaStream;

// One token's product or attention, as a kernel of its own would run it.
struct PhaseLaunch {
  Launch launch;
  std::variant<ProductArguments, PagedArguments> arguments;
};

class PersistentKernel {
 public:
  // It needs the GPU's context. If the GPU's code has no such kernel, it takes nothing.
  explicit PersistentKernel(const Gpu& gpu);

  bool takes(const PhaseLaunch& launch) const;

  // Whether these, all of which it takes, are faster so than one by one.
  static bool gains_on(std::span<const PhaseLaunch> launches);

  void run(std::span<const PhaseLaunch> launches, CudaStream& stream);

 private:
  int blocks() const { return static_cast<int>(launch_.blocks); }
  int work_bytes(const Phase& phase) const;
  std::vector<Phase> phases_of(std::span<const PhaseLaunch> launches) const;
  PersistentArguments arguments_for(std::span<const Phase> phases) const;

  const Gpu& gpu_;
  Launch launch_;
  std::shared_ptr<std::byte> mailboxes_;
};

}  // namespace doppio::cuda
