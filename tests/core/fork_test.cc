// The child of a fork finds no lock of the library's held by a thread that it does not have.
#include "core/fork.h"

#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <future>
#include <thread>

#include "test_graph.h"

namespace doppio {
namespace {

// Whether `check` holds in the child of a fork, and ends.
bool holds_in_child(const std::function<bool()>& check) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    // At _exit, ThreadSanitizer would report the parent's threads that had ended as leaks of the child's.
    syscall(SYS_exit_group, check() ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

// Long enough that a fork which did not wait would come first.
void dawdle() { std::this_thread::sleep_for(std::chrono::milliseconds(200)); }

TEST(Fork, WaitsUntilAMutexIsFreeAndItsDataWhole) {
  Mutex mutex;
  int changes = 0;
  std::promise<void> is_held;
  const auto changing = std::async(std::launch::async, [&] {
    const std::lock_guard lock(mutex);
    ++changes;
    is_held.set_value();
    dawdle();
    const std::lock_guard again(mutex);
    ++changes;
  });
  is_held.get_future().wait();
  EXPECT_TRUE(holds_in_child([&] {
    const std::lock_guard lock(mutex);
    return changes == 2;
  }));
}

#if DOPPIO_IS_SHARED
TEST(Fork, WaitsForAStaticVariablesInitialisation) {
  std::promise<void> has_begun;
  const auto read = [&] {
    static const int kValue = (has_begun.set_value(), dawdle(), 7);
    return kValue;
  };
  const auto reading = std::async(std::launch::async, read);
  has_begun.get_future().wait();
  EXPECT_TRUE(holds_in_child([&] { return read() == 7; }));
}
#endif

TEST(Fork, LeavesTheForkingThreadItsOwnMutex) {
  Mutex mutex;
  std::unique_lock lock(mutex);
  EXPECT_TRUE(holds_in_child([&] {
    lock.unlock();
    return holds_in_child([&] { return std::unique_lock(mutex).owns_lock() && fork_count() == 2; });
  }));
}

TEST(Fork, GivesUpOnAHolderThatWaitsForItAndTheChildGetsAnError) {
  Mutex mutex;
  std::promise<void> is_held;
  std::promise<void> has_forked;
  const auto holding = std::async(std::launch::async, [&] {
    const std::lock_guard lock(mutex);
    is_held.set_value();
    has_forked.get_future().wait();
  });
  is_held.get_future().wait();
  EXPECT_TRUE(holds_in_child([&] {
    return message_of(Fault::kUnsupported, [&] { mutex.lock(); }).find("fork()") != std::string::npos;
  }));
  has_forked.set_value();
}

}  // namespace
}  // namespace doppio
