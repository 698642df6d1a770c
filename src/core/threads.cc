#include "core/threads.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <exception>

#include "core/error.h"
#include "core/shape.h"

#if !DOPPIO_USE_OPENMP
#include <pthreadpool.h>
#endif

#if defined(__SANITIZE_THREAD__)
#include <sanitizer/tsan_interface.h>
#endif

namespace doppio {
namespace {

// ThreadSanitizer cannot see how a system library starts and awaits its workers, so it is told.
struct Handover {
#if defined(__SANITIZE_THREAD__)
  void give() { __tsan_release(this); }
  void take() { __tsan_acquire(this); }
#else
  void give() {}
  void take() {}
#endif
};

// A fork copies the thread library's state but not its threads, so a child must not use either.
std::atomic<unsigned> fork_count{0};

void watch_forks() {
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { ++fork_count; });
}

// One loop's tasks, dealt out as a contiguous share for each worker: neighbouring tasks touch neighbouring
// memory, and consecutive loops give a worker the same part of a tensor.
class Loop {
 public:
  Loop(int64_t task_count, int worker_count, FunctionRef<void(int64_t, int)> task)
      : task_(task), worker_count_(worker_count) {
    for (int worker = 0; worker < worker_count; ++worker) {
      shares_[worker].next = task_count * worker / worker_count;
      shares_[worker].end = task_count * (worker + 1) / worker_count;
    }
    start_.give();
  }

  void work(int worker) noexcept {
    start_.take();
    try {
      for (int step = 0; step < worker_count_; ++step)
        drain(shares_[(worker + step) % worker_count_], worker);
    } catch (...) {
      if (!has_failed_.exchange(true)) failure_ = std::current_exception();
    }
    end_.give();
  }

  // Throws what a task threw.
  void finish() {
    end_.take();
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  struct alignas(64) Share {
    int64_t next;
    int64_t end;
  };

  void drain(Share& share, int worker) {
    while (__atomic_load_n(&share.next, __ATOMIC_RELAXED) < share.end) {
      const int64_t index = __atomic_fetch_add(&share.next, 1, __ATOMIC_RELAXED);
      if (index < share.end) task_(index, worker);
    }
  }

  Share shares_[kMaxThreads];
  FunctionRef<void(int64_t, int)> task_;
  int worker_count_;
  std::atomic<bool> has_failed_{false};
  std::exception_ptr failure_;
  Handover start_;
  Handover end_;
};

}  // namespace

#if DOPPIO_USE_OPENMP

class Threads::Workers {
 public:
  explicit Workers(int count) : count_(count) {}

  // OpenMP's threads belong to the process, so any fork since the first model's may have lost them.
  static bool are_alive() { return fork_count == 0; }

  // The team always has the same size: libgomp ends and restarts threads when it changes.
  void run(Loop& loop) const {
#pragma omp parallel for num_threads(count_) schedule(static, 1)
    for (int worker = 0; worker < count_; ++worker) loop.work(worker);
  }

 private:
  int count_;
};

#else

class Threads::Workers {
 public:
  explicit Workers(int count) : count_(count), pool_(pthreadpool_create(count)) {
    if (pool_ == nullptr) fail(Fault::kLimit, "cannot start {} threads", count);
  }
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;
  ~Workers() {
    if (are_alive()) pthreadpool_destroy(pool_);
  }

  bool are_alive() const { return fork_count == generation_; }

  void run(Loop& loop) const {
    const auto work = [](void* erased, size_t worker) {
      static_cast<Loop*>(erased)->work(static_cast<int>(worker));
    };
    pthreadpool_parallelize_1d(pool_, work, &loop, count_, 0);
  }

 private:
  size_t count_;
  pthreadpool_t pool_;
  unsigned generation_ = fork_count;
};

#endif

Threads::Threads(int count) : count_(count) {
  if (count < 1 || count > kMaxThreads) {
    reject("the number of threads must be from 1 to {}, not {}", kMaxThreads, count);
  }
  if (count == 1) return;
  watch_forks();
  workers_ = std::make_unique<Workers>(count);
}

Threads::~Threads() = default;

void Threads::for_each(int64_t task_count, FunctionRef<void(int64_t, int)> task) const {
  if (task_count <= 1 || !workers_ || !workers_->are_alive()) {
    for (int64_t index = 0; index < task_count; ++index) task(index, 0);
    return;
  }
  Loop loop(task_count, count_, task);
  workers_->run(loop);
  loop.finish();
}

void Threads::for_ranges(int64_t count, int64_t cost, FunctionRef<void(int64_t, int64_t)> task) const {
  // Waking the workers costs about a microsecond; a few ranges for each evens out their speeds.
  constexpr int64_t kMinimumCost = 16384;
  constexpr int64_t kRangesPerThread = 4;
  if (count <= 0) return;
  if (count_ == 1) return task(0, count);

  const int64_t shortest = ceil_div(kMinimumCost, std::clamp<int64_t>(cost, 1, kMinimumCost));
  const int64_t ranges = std::clamp<int64_t>(count / shortest, 1, count_ * kRangesPerThread);
  for_each(ranges, [&](int64_t range, int) { task(count * range / ranges, count * (range + 1) / ranges); });
}

}  // namespace doppio
