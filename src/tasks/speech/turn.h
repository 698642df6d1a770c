// Sharing a model between threads, one window at a time.
#pragma once

#include <thread>

#include "core/error.h"
#include "core/fork.h"
#include "runtime/options.h"

namespace doppio::tasks::speech {

inline void stop_if_cancelled(const RunOptions& options) {
  if (options.cancelled && options.cancelled()) fail(Fault::kCancelled, "the run was cancelled");
}

// A Mutex would keep a fork waiting for a whole window, and a wait for it could not be cancelled.
class Turn {
 public:
  Turn(std::atomic<ThreadNumber>& holder, const RunOptions& options) : holder_(holder) {
    for (ThreadNumber seen = 0; !holder.compare_exchange_strong(seen, this_thread_number());) {
      if (was_left_behind(seen)) continue;
      stop_if_cancelled(options);
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
      seen = 0;
    }
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() { holder_ = 0; }

 private:
  std::atomic<ThreadNumber>& holder_;
};

}  // namespace doppio::tasks::speech
