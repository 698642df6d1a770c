// The plans of one stage, by the shapes of its inputs.
#pragma once

#include "core/fork.h"
#include "runtime/plan.h"

namespace doppio {

// Keeps the most recently used plans. Any thread may call it.
class PlanCache {
 public:
  // `key` is working memory.
  std::shared_ptr<const Plan> find_or_make(const Environment& environment, const Stage& stage,
                                           std::span<const Tensor> inputs, Integers& key);

 private:
  static constexpr size_t kCapacity = 32;

  struct Entry {
    Integers key;
    std::shared_ptr<const Plan> plan;
  };

  Mutex mutex_;
  std::vector<Entry> entries_;  // The latest first.
};

}  // namespace doppio
