#include "core/threads.h"

#include <semaphore.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <exception>
#include <functional>
#include <system_error>
#include <thread>

#include "core/error.h"
#include "core/fork.h"
#include "core/shape.h"

#if !DOPPIO_USE_OPENMP
#include <pthreadpool.h>
#endif

namespace doppio {
namespace {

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
  }

  void work(int worker) noexcept {
    try {
      for (int step = 0; step < worker_count_; ++step)
        drain(shares_[(worker + step) % worker_count_], worker);
    } catch (...) {
      if (!has_failed_.exchange(true)) failure_ = std::current_exception();
    }
  }

  // Throws what a task threw.
  void finish() {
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
};

void relax() {
#if defined(__x86_64__) || defined(__i386__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ __volatile__("yield");
#endif
}

// Where threads wait for a condition on atomics. They spin over the gaps between a model's loops, offering
// their core to others now and then, and after that they sleep.
class Waiting {
 public:
  Waiting() { sem_init(&wakes_, 0, 0); }
  Waiting(const Waiting&) = delete;
  Waiting& operator=(const Waiting&) = delete;
  ~Waiting() { sem_destroy(&wakes_); }

  template <typename Condition>
  void until(Condition is_met) {
    while (!spin_until(is_met)) {
      ++sleepers_;
      if (!is_met()) sem_wait(&wakes_);
    }
  }

  // For after a change. Either a sleeper is counted here, or it sees the change before it sleeps.
  void wake() {
    if (sleepers_ == 0) return;
    for (int count = sleepers_.exchange(0); count > 0; --count) sem_post(&wakes_);
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr auto kTurn = std::chrono::microseconds(50);
  static constexpr int kTurns = 20;

  template <typename Condition>
  static bool spin_until(Condition is_met) {
    for (int turn = 0; turn < kTurns && !is_met(); ++turn) {
      if (turn > 0) std::this_thread::yield();
      for (const auto end = Clock::now() + kTurn; !is_met() && Clock::now() < end;) relax();
    }
    return is_met();
  }

  sem_t wakes_;  // Signalling a condition variable can block until an earlier sleeper has had a core.
  std::atomic<int> sleepers_ = 0;
};

// The thread library's threads. run() calls `member` on each, the caller's among them, and waits for all.
#if DOPPIO_USE_OPENMP

class Team {
 public:
  Team(int count, std::function<void()> member) : count_(count), member_(std::move(member)) {}

  void run() {
#pragma omp parallel num_threads(count_)
    member_();
  }

 private:
  int count_;
  std::function<void()> member_;
};

#else

class Team {
 public:
  Team(int count, std::function<void()> member)
      : count_(count), member_(std::move(member)), pool_(pthreadpool_create(count), pthreadpool_destroy) {
    if (!pool_) fail(Fault::kLimit, "cannot start {} threads", count);
  }

  void run() {
    const auto call = [](void* team, size_t) { static_cast<Team*>(team)->member_(); };
    pthreadpool_parallelize_1d(pool_.get(), call, this, count_, 0);
  }

 private:
  size_t count_;
  std::function<void()> member_;
  std::unique_ptr<pthreadpool, void (*)(pthreadpool_t)> pool_;
};

#endif

}  // namespace

// A thread library's own loop ends only when every thread has checked in, which on a busy machine means a
// time slice for each loop. So the team runs one job for its whole life, and in it each helper joins the
// loops that it finds open. A caller waits only for those that joined.
class Threads::Workers {
 public:
  explicit Workers(int count) : team_(count - 1, [this] { help(); }) {
    try {
      leader_ = std::thread([this] { team_.run(); });
    } catch (const std::system_error&) {
      fail(Fault::kLimit, "cannot start {} threads", count);
    }
  }
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;
  ~Workers() {
    is_over_ = true;
    helpers_.wake();
    leader_.join();
  }

  // A fork copies the thread library's state but not its threads, so a child must not use either.
  bool are_alive() const { return fork_count() == generation_; }

  void run(Loop& loop) {
    // While the helpers have another caller's loop, the cores are in use anyway.
    if (is_taken_.exchange(true, std::memory_order_acquire)) return loop.work(0);

    loop_ = &loop;
    state_ += kNextLoop + kOpen;
    helpers_.wake();
    loop.work(0);
    state_ -= kOpen;
    caller_.until([this] { return state_ % kOpen == 0; });
    is_taken_.store(false, std::memory_order_release);
  }

 private:
  // From its high bits down, the state has the loop's number, whether it is open, and the helpers in it.
  static constexpr uint64_t kOpen = kMaxThreads;
  static constexpr uint64_t kNextLoop = 2 * kOpen;

  void help() {
    const int worker = ++helper_count_;
    for (uint64_t latest = 0;;) {
      helpers_.until([&] { return state_ / kNextLoop != latest || is_over_; });
      if (is_over_) return;

      uint64_t state = state_;
      while ((state & kOpen) != 0 && !state_.compare_exchange_weak(state, state + 1)) relax();
      latest = state / kNextLoop;
      if ((state & kOpen) == 0) continue;
      loop_->work(worker);
      if (--state_ % kNextLoop == 0) caller_.wake();
    }
  }

  alignas(64) std::atomic<uint64_t> state_ = 0;
  Loop* loop_ = nullptr;
  std::atomic<bool> is_over_ = false;
  alignas(64) std::atomic<bool> is_taken_ = false;
  std::atomic<int> helper_count_ = 0;
  unsigned generation_ = fork_count();
  Waiting helpers_;
  Waiting caller_;
  Team team_;
  std::thread leader_;
};

Threads::Threads(int count) : count_(count) {
  if (count < 1 || count > kMaxThreads) {
    reject("the number of threads must be from 1 to {}, not {}", kMaxThreads, count);
  }
  if (count > 1) workers_ = std::make_unique<Workers>(count);
}

Threads::~Threads() {
  // The child of a fork has no workers to join.
  if (workers_ && !workers_->are_alive()) static_cast<void>(workers_.release());
}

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
  // Waking the workers costs about a microsecond, and so does fetching this many floats from another core's
  // cache. A few ranges for each evens out their speeds.
  constexpr int64_t kMinimumCost = 4096;
  constexpr int64_t kRangesPerThread = 4;
  if (count <= 0) return;
  if (count_ == 1) return task(0, count);

  const int64_t shortest = ceil_div(kMinimumCost, std::clamp<int64_t>(cost, 1, kMinimumCost));
  const int64_t ranges = std::clamp<int64_t>(count / shortest, 1, count_ * kRangesPerThread);
  for_each(ranges, [&](int64_t range, int) { task(count * range / ranges, count * (range + 1) / ranges); });
}

}  // namespace doppio
