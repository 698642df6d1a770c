// What back ends derive from a model's weights, shared between its plans.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "core/function_ref.h"
#include "core/tensor.h"

namespace doppio {

class WeightCache {
 public:
  // Calls `make` once for each weight and layout, then drops the weight's mapped pages.
  std::shared_ptr<const void> find_or_make(const Tensor& weight, std::string_view layout,
                                           FunctionRef<std::shared_ptr<const void>()> make);

 private:
  struct Entry {
    Tensor source;  // Keeps its address, which is part of the key, from being reused.
    std::shared_ptr<const void> derived;
  };

  std::recursive_mutex mutex_;
  std::map<std::pair<const void*, std::string>, Entry> entries_;
};

}  // namespace doppio
