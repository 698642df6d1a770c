// Who gets a step's tokens and the cache's pages. Small groups of sequences go ahead of large ones, and the
// oldest sequence is never pre-empted, so every one ends.
#pragma once

#include "generate/sequence.h"

namespace doppio::generate {

struct StepPlan {
  std::vector<Sequence*> sequences;
  std::vector<Work> work;  // For each of them.
  int64_t preemptions = 0;
};

// Moves pages and slots between `pools` and the sequences as needed. If it has no work, a later plan will.
StepPlan plan_step(const Sequences& active, Pools& pools, const StepLimits& limits, int64_t step);

}  // namespace doppio::generate
