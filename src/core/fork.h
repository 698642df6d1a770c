// Surviving fork(). A child has a copy of every lock, but only the thread that forked, so a lock that another
// thread held would stay locked, over data that is half changed. So a fork waits until no other thread is in
// a critical section, and keeps them out until it is done.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <string_view>

namespace doppio {

// How many forks lie between the process that loaded the library and this one.
unsigned fork_count();

// No two threads ever have the same, in a process or its children. None has zero.
using ThreadNumber = uint64_t;
ThreadNumber this_thread_number();

// Whether this process is the child of a fork that left the thread behind.
bool was_left_behind(ThreadNumber thread);

// For what a child cannot use at all, since it needs another library's threads or connections.
class ProcessMark {
 public:
  bool is_inherited() const { return fork_count() != forks_; }

  // Fails if it is inherited, and names `what`.
  void expect_own(std::string_view what) const;

 private:
  unsigned forks_ = fork_count();
};

// They nest. A section should be short and call no user's callback: a fork waits five seconds at most.
void enter_critical_section() noexcept;
void leave_critical_section() noexcept;

// The library's only lock: a recursive mutex, whose holder is in a critical section. If a fork gave up
// waiting for the holder, lock() fails in the child.
class Mutex {
 public:
  void lock();
  void unlock() noexcept;

 private:
  std::mutex mutex_;
  std::atomic<ThreadNumber> holder_ = 0;
  int depth_ = 0;
};

}  // namespace doppio
