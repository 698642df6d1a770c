// A kernel of kernels/cuda, and its grid.
#pragma once

#include "backends/cuda/driver.h"
#include "kernels/cuda/arguments.h"

namespace doppio::cuda {

struct Launch {
  CUfunction function = nullptr;
  unsigned blocks = 0;
  unsigned threads = kBlockSize;
  size_t shared_bytes = 0;

  // Whether it may start before the kernel before it ends; see kernels/cuda/overlap.cuh.
  bool overlaps = false;

  // For a kernel that has a block for each multiprocessor, with room for two: two of its own on one would
  // take twice as long. After another such kernel, each has one place free. Otherwise it takes this much
  // shared memory, so that only a block of the next kernel fits beside it.
  size_t solitary_bytes = 0;

  unsigned cluster = 1;  // So many blocks in a row run together, and can read each other's shared memory.

  bool is_cooperative = false;  // Whether its blocks wait for each other, so that all must run at once.

  // How many such clusters the GPU has room for.
  int clusters_at_once() const;
};

}  // namespace doppio::cuda
