// What all of a model's plans and runs share.
#pragma once

#include <memory>
#include <set>
#include <string>

#include "core/fork.h"
#include "runtime/backend.h"
#include "runtime/tuning.h"
#include "runtime/weight_cache.h"

namespace doppio {

class Environment {
 public:
  // `preferred` is null when the CPU is all there is.
  Environment(ModelOptions options, std::unique_ptr<Backend> cpu, std::unique_ptr<Backend> preferred)
      : options_(std::move(options)),
        threads_(options_.threads),
        cpu_(std::move(cpu)),
        preferred_(std::move(preferred)) {}

  const ModelOptions& options() const { return options_; }
  const Threads& threads() const { return threads_; }
  const Backend& cpu() const { return *cpu_; }
  const Backend& preferred() const { return preferred_ ? *preferred_ : *cpu_; }
  WeightCache& weights() const { return weights_; }
  Tuning& tuning() const { return tuning_; }

  // A state tensor's memory, on `device` or, if that is null, on the host. It cannot be on both.
  std::byte* state(const Value& value, const Device* device) const;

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
  std::unique_ptr<Backend> cpu_;
  std::unique_ptr<Backend> preferred_;
  mutable WeightCache weights_{&threads_};  // After the back ends: it holds their devices' memory.
  mutable Tuning tuning_;
  mutable Mutex mutex_;
  mutable std::map<const Value*, State> states_;
  mutable std::set<std::string> noticed_;
  std::map<const Node*, Kernel> followers_;
};

}  // namespace doppio
