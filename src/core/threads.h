// Parallel loops, on OpenMP or pthreadpool.
#pragma once

#include <cstdint>
#include <memory>

#include "core/function_ref.h"

namespace doppio {

constexpr int kMaxThreads = 256;

// The cores that this process's affinity and cgroup allow.
int available_cores();

// Any number of threads may use one of these at once. Loops allocate nothing and do not nest. An exception
// from a task is thrown again on the calling thread. In the child of a fork, where the workers no longer
// exist, loops run on the calling thread.
class Threads {
 public:
  explicit Threads(int count);
  Threads(const Threads&) = delete;
  Threads& operator=(const Threads&) = delete;
  ~Threads();

  int count() const { return count_; }

  // Runs tasks [0, task_count). `worker` is below count() and held by one running task at a time, so it can
  // index scratch memory. Each worker starts on its own contiguous share, then takes what others have left.
  void for_each(int64_t task_count, FunctionRef<void(int64_t task, int worker)> task) const;

  // Splits [0, count) into ranges that are worth a thread's while, given that one item costs about as much
  // as `cost` additions.
  void for_ranges(int64_t count, int64_t cost, FunctionRef<void(int64_t begin, int64_t end)> task) const;

 private:
  class Workers;

  int count_;
  std::unique_ptr<Workers> workers_;
};

}  // namespace doppio
