// What back ends derive from a model's weights, shared between its plans.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "core/fork.h"
#include "core/function_ref.h"
#include "core/tensor.h"

namespace doppio {

// A weight's floats in another layout.
struct PackedArray {
  Tensor source;
  std::string layout;
  Tensor floats;
};

class WeightCache {
 public:
  explicit WeightCache(const Threads* threads = nullptr) : threads_(threads) {}

  // Calls `make` once for each weight and layout, then drops the weight's mapped pages.
  std::shared_ptr<const void> find_or_make(const Tensor& weight, std::string_view layout,
                                           FunctionRef<std::shared_ptr<const void>()> make);

  // The same for an array of `count` floats, which is what an engine can store. It does not verify a stored
  // one.
  Tensor find_or_make_array(const Tensor& weight, std::string_view layout, int64_t count,
                            FunctionRef<Tensor()> make);

  bool has_array_of(const Tensor& weight) const;
  std::vector<PackedArray> arrays() const;
  void adopt(PackedArray array);

 private:
  using Key = std::pair<const void*, std::string>;

  struct Entry {
    Tensor source;  // Keeps its address, which is part of the key, from being reused.
    std::shared_ptr<const void> derived;
  };

  static Key key_of(const Tensor& weight, std::string_view layout);

  const Threads* threads_;  // For Tensor::verify().
  mutable Mutex mutex_;
  std::map<Key, Entry> entries_;
  std::map<Key, PackedArray> arrays_;
};

}  // namespace doppio
