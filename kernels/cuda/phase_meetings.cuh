// The barriers that some warps of the persistent kernel's blocks come to.
#pragma once

#include "persistent_arguments.h"

namespace doppio::cuda {

// With a `turn` of one it is another barrier, for meetings that may overlap.
template <int kName, int kThreads>
struct Meeting {
  __device__ static void meet(int turn = 0) {
    asm volatile("bar.sync %0, %1;" ::"r"(kName + turn), "n"(kThreads) : "memory");
  }

  // Without waiting for the others.
  __device__ static void pass(int turn) {
    asm volatile("bar.arrive %0, %1;" ::"r"(kName + turn), "n"(kThreads) : "memory");
  }
};

using Workers = Meeting<1, kWorkerThreads>;

// Until the gate opens, a phase must write nothing, and read nothing that an earlier phase writes.
using GateOpen = Meeting<2, kWorkerThreads + kWarpSize>;
using PhaseEnd = Meeting<3, kWorkerThreads + kWarpSize>;

}  // namespace doppio::cuda
