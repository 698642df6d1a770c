// One context's recordings of the runs of device kernels in its plans. Such a kernel touches only the device
// arena and constants, so a recording holds until the arena moves or the plan goes.
#pragma once

#include "runtime/plan.h"

namespace doppio {

class Replays {
 public:
  using RunStep = FunctionRef<void(const Step&)>;

  // Queues the plan's steps in order. The first time, each goes through `run_step`: most plans that run once
  // never run again, and libraries finish starting then. The second time, the runs are recorded.
  void execute(const Plan& plan, Stream& stream, uintptr_t arena, RunStep run_step, FunctionRef<void()> poll);

 private:
  struct Run {
    std::span<const Step> steps;
    std::unique_ptr<Recording> recording;  // Null if the steps go one by one.
  };

  struct Entry {
    std::weak_ptr<const void> plan;
    std::vector<Run> runs;  // Empty until it is recorded.
  };

  static std::vector<Run> record(const Plan& plan, Stream& stream, RunStep run_step);

  uintptr_t arena_ = 0;
  std::vector<Entry> entries_;
};

}  // namespace doppio
