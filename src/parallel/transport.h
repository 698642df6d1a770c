// What the mpi and nccl modules give the library.
#pragma once

#include "runtime/device.h"

namespace doppio::parallel {

class Ranks;

// Sums some float32 tensors, its buckets, over the ranks and in place. In each round, every rank starts every
// bucket in order, and then finishes; or it abandons the round at any point.
class Reduction {
 public:
  virtual ~Reduction();

  // For profiles.
  virtual const char* name() const = 0;

  // The next bucket has its values once `stream`, which is null on the host, has done what it has now.
  virtual void start(Stream* stream) = 0;

  // Moves the work along without waiting. Gives the number of buckets, from the first, that hold their sums.
  virtual size_t poll() = 0;

  virtual void finish() = 0;

  // Does this rank's part with whatever the buckets hold, so that no other is left waiting for it.
  virtual void abandon() noexcept = 0;
};

// Where a process stands among the others.
struct Seat {
  int index = 0;
  int count = 1;
  int local_index = 0;        // Among those on this machine.
  int ranks_on_its_cpus = 1;  // With itself.
};

// Every rank must make the same calls in the same order.
class Transport {
 public:
  virtual ~Transport();

  virtual Seat seat() const = 0;

  // `all` gets `bytes` from each rank.
  virtual void gather(const void* own, void* all, size_t bytes) = 0;

  virtual void broadcast(void* data, size_t bytes, int root) = 0;

  // For buckets on the host. Its rounds keep no order with the calls above.
  virtual std::unique_ptr<Reduction> reduce(Tensors buckets) = 0;
};

struct MpiModule {
  const char* build_id;

  // Null if MPI is not running, and it may not be started.
  std::unique_ptr<Transport> (*join)(bool may_start);
};

struct NcclModule {
  const char* build_id;

  // For buckets of zeros on a GPU.
  std::unique_ptr<Reduction> (*reduce)(Ranks& ranks, Tensors buckets, const Threads& threads);
};

}  // namespace doppio::parallel
