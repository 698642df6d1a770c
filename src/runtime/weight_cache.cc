#include "runtime/weight_cache.h"

namespace doppio {

WeightCache::Key WeightCache::key_of(const Tensor& weight, std::string_view layout) {
  return {weight.address(), describe(weight).append(layout)};
}

std::shared_ptr<const void> WeightCache::find_or_make(const Tensor& weight, std::string_view layout,
                                                      FunctionRef<std::shared_ptr<const void>()> make) {
  Key key = key_of(weight, layout);
  const std::lock_guard lock(mutex_);
  if (const auto match = entries_.find(key); match != entries_.end()) return match->second.derived;

  weight.verify(threads_);
  std::shared_ptr<const void> derived = make();
  weight.drop_pages();
  entries_.emplace(std::move(key), Entry{weight, derived});
  return derived;
}

Tensor WeightCache::find_or_make_array(const Tensor& weight, std::string_view layout, int64_t count,
                                       FunctionRef<Tensor()> make) {
  const std::lock_guard lock(mutex_);
  const auto match = arrays_.find(key_of(weight, layout));
  if (match != arrays_.end() && match->second.floats.size() == count) return match->second.floats;

  weight.verify(threads_);
  Tensor floats = make();
  weight.drop_pages();
  adopt({weight, std::string(layout), floats});
  return floats;
}

bool WeightCache::has_array_of(const Tensor& weight) const {
  const std::lock_guard lock(mutex_);
  const auto next = arrays_.lower_bound({weight.address(), ""});
  return next != arrays_.end() && next->first.first == weight.address();
}

std::vector<PackedArray> WeightCache::arrays() const {
  const std::lock_guard lock(mutex_);
  std::vector<PackedArray> arrays;
  arrays.reserve(arrays_.size());
  for (const auto& [key, array] : arrays_) arrays.push_back(array);
  return arrays;
}

void WeightCache::adopt(PackedArray array) {
  const Key key = key_of(array.source, array.layout);
  const std::lock_guard lock(mutex_);
  arrays_[key] = std::move(array);
}

}  // namespace doppio
