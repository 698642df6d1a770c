// What all of a model's plans and runs share.
#pragma once

#include <memory>
#include <set>
#include <string>

#include "core/fork.h"
#include "runtime/backend.h"
#include "runtime/placement.h"
#include "runtime/tuning.h"
#include "runtime/weight_cache.h"

namespace doppio {

class Environment {
 public:
  Environment(ModelOptions options, Backends backends, Placement placement = {})
      : options_(std::move(options)),
        threads_(options_.threads),
        backends_(std::move(backends)),
        placement_(std::move(placement)) {}

  const ModelOptions& options() const { return options_; }
  const Threads& threads() const { return threads_; }
  const Backend& cpu() const { return *backends_.cpu; }
  const Backend& preferred(size_t device = 0) const { return backends_.at(device); }
  size_t device_count() const { return backends_.device_count(); }
  const Placement& placement() const { return placement_; }
  WeightCache& weights() const { return weights_; }
  Tuning& tuning() const { return tuning_; }

  // A state tensor's memory, on `device` or, if that is null, on the host. It cannot be on both.
  std::byte* state(const Value& value, const Device* device) const;

  // The same memory, wherever it is. Null until a plan has needed it.
  Tensor find_state(const Value& value) const;

  // Makes a state tensor this one, which must outlast the graph's runs. Other graphs may share it.
  void lend_state(const Value& value, const Tensor& tensor);

  // In plans that are made from now on, the host runs `action` as soon as `node`'s kernels are queued.
  void follow(const Node& node, Kernel action) { followers_[&node] = std::move(action); }
  const std::map<const Node*, Kernel>& followers() const { return followers_; }

  // Passes a message to the user's callback, the first time that it comes up.
  void notice(const std::string& message) const;

 private:
  struct State {
    std::shared_ptr<std::byte> memory;
    const Device* device = nullptr;
  };

  ModelOptions options_;
  Threads threads_;
  Backends backends_;
  Placement placement_;
  mutable WeightCache weights_{&threads_};  // After the back ends: it holds their devices' memory.
  mutable Tuning tuning_;
  mutable Mutex mutex_;
  mutable std::map<const Value*, State> states_;
  mutable std::set<std::string> noticed_;
  std::map<const Node*, Kernel> followers_;
};

}  // namespace doppio
