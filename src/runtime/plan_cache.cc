#include "runtime/plan_cache.h"

#include <cstring>

namespace doppio {
namespace {

void write_key(const Stage& stage, std::span<const Tensor> inputs, Integers& key) {
  key.clear();
  for (size_t index = 0; index < inputs.size(); ++index) {
    const Tensor& input = inputs[index];
    key.push_back(static_cast<int64_t>(input.dtype()));
    key.push_back(input.rank());
    key.insert(key.end(), input.shape().begin(), input.shape().end());
    if (input.size() == 0 || !stage.shaping.contains(stage.inputs[index])) continue;

    const size_t start = key.size();
    key.resize(start + (input.byte_count() + sizeof(int64_t) - 1) / sizeof(int64_t));
    std::memcpy(&key[start], input.bytes(), input.byte_count());
  }
}

}  // namespace

std::shared_ptr<const Plan> PlanCache::find_or_make(const Environment& environment, const Stage& stage,
                                                    std::span<const Tensor> inputs, Integers& key) {
  write_key(stage, inputs, key);
  std::shared_ptr<const Plan> latest;
  {
    const std::lock_guard lock(mutex_);
    for (auto entry = entries_.begin(); entry != entries_.end(); ++entry) {
      if (entry->key != key) continue;
      std::rotate(entries_.begin(), entry, entry + 1);
      return entries_.front().plan;
    }
    if (!entries_.empty()) latest = entries_.front().plan;
  }

  // Planning does not hold the lock, so it never stalls a run whose plan is ready.
  auto plan = std::make_shared<const Plan>(make_plan(environment, stage, inputs, latest.get()));
  const std::lock_guard lock(mutex_);
  if (entries_.size() == kCapacity) entries_.pop_back();
  entries_.insert(entries_.begin(), {key, plan});
  return plan;
}

}  // namespace doppio
