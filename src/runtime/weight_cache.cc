#include "runtime/weight_cache.h"

namespace doppio {

std::shared_ptr<const void> WeightCache::find_or_make(const Tensor& weight, std::string_view layout,
                                                      FunctionRef<std::shared_ptr<const void>()> make) {
  std::pair<const void*, std::string> key(weight.bytes(), describe(weight).append(layout));
  const std::lock_guard lock(mutex_);
  if (const auto match = entries_.find(key); match != entries_.end()) return match->second.derived;

  std::shared_ptr<const void> derived = make();
  weight.drop_pages();
  entries_.emplace(std::move(key), Entry{weight, derived});
  return derived;
}

}  // namespace doppio
