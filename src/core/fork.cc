#include "core/fork.h"

#include <pthread.h>

#include <chrono>
#include <thread>

#include "core/error.h"

namespace doppio {
namespace {

struct ThreadState {
  ThreadNumber number = 0;
  int section_depth = 0;
};

thread_local ThreadState thread_state;
std::atomic<ThreadNumber> latest_thread_number = 0;
std::atomic<int> threads_in_sections = 0;
std::atomic<int> pending_forks = 0;

// These change only while a child has its one thread.
unsigned forks_so_far = 0;
ThreadNumber forking_thread = 0;
ThreadNumber latest_number_at_fork = 0;

// Neither side of a fork waits for ever, since the other may need a lock of the host program's that it holds.
template <typename Condition>
void wait_within_limit(Condition is_met) {
  using namespace std::chrono_literals;
  const auto deadline = std::chrono::steady_clock::now() + 5s;
  while (!is_met() && std::chrono::steady_clock::now() < deadline) std::this_thread::sleep_for(50us);
}

// The forking thread may be in a section itself, and other libraries' handlers may call into this one.
void prepare_fork() {
  if (thread_state.section_depth++ > 0) --threads_in_sections;
  ++pending_forks;
  wait_within_limit([] { return threads_in_sections == 0; });
}

void resume_parent() {
  if (--thread_state.section_depth > 0) ++threads_in_sections;
  --pending_forks;
}

void resume_child() {
  threads_in_sections = --thread_state.section_depth > 0 ? 1 : 0;
  pending_forks = 0;
  ++forks_so_far;
  forking_thread = this_thread_number();
  latest_number_at_fork = latest_thread_number;
}

[[maybe_unused]] const int kForkHandlers = pthread_atfork(prepare_fork, resume_parent, resume_child);

}  // namespace

unsigned fork_count() { return forks_so_far; }

ThreadNumber this_thread_number() {
  if (thread_state.number == 0) thread_state.number = ++latest_thread_number;
  return thread_state.number;
}

bool was_left_behind(ThreadNumber thread) {
  return thread != 0 && thread <= latest_number_at_fork && thread != forking_thread;
}

void ProcessMark::expect_own(std::string_view what) const {
  if (is_inherited())
    fail(Fault::kUnsupported, "{} did not survive fork(): start a new process instead", what);
}

// Either a fork sees this thread's count, or this thread sees the fork.
void enter_critical_section() noexcept {
  if (thread_state.section_depth++ > 0) return;
  const auto try_to_enter = [] {
    ++threads_in_sections;
    if (pending_forks == 0) return true;
    --threads_in_sections;
    return false;
  };
  bool is_inside = try_to_enter();
  if (!is_inside) wait_within_limit([&] { return is_inside = pending_forks == 0 && try_to_enter(); });
  if (!is_inside) ++threads_in_sections;
}

void leave_critical_section() noexcept {
  if (--thread_state.section_depth == 0) --threads_in_sections;
}

void Mutex::lock() {
  const ThreadNumber self = this_thread_number();
  const ThreadNumber holder = holder_.load(std::memory_order_relaxed);
  if (was_left_behind(holder)) {
    fail(Fault::kUnsupported, "another thread was changing it during fork(): load it again in this process");
  }
  if (holder != self) {
    enter_critical_section();
    mutex_.lock();
    holder_.store(self, std::memory_order_relaxed);
  }
  ++depth_;
}

void Mutex::unlock() noexcept {
  if (--depth_ > 0) return;
  holder_.store(0, std::memory_order_relaxed);
  mutex_.unlock();
  leave_critical_section();
}

}  // namespace doppio
