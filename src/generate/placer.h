// Dividing a language model between its GPUs and the host, for the fastest decoding.
#pragma once

#include "generate/survey.h"
#include "runtime/placement.h"

namespace doppio::generate {

struct MemoryUse {
  std::string device;
  uint64_t weight_bytes = 0;
  uint64_t cache_bytes = 0;
  uint64_t working_bytes = 0;

  uint64_t total() const { return weight_bytes + cache_bytes + working_bytes; }
};

struct Division {
  Placement placement;
  std::vector<MemoryUse> memories;  // Each GPU's, and then the host's if it has a part.
  std::string description;
  double host_weights = 0;  // These two are the bytes there that a token reads.
  double host_experts = 0;
};

// With GPUs, it makes the budget too, since the cache competes with the weights for their memory.
class Placer {
 public:
  // `backends` and `dimensions` must outlive it.
  Placer(const Backends& backends, const models::Dimensions& dimensions, CacheOptions options, int threads);

  // From the graph with the least cache. It lowers `limits` if a step would take much of a GPU.
  Budget make_budget(const models::BuiltDecoder& smallest, StepLimits& limits) const;

  // Fails, with the bytes that are needed and free, if it does not fit.
  Division divide(const Graph& graph, const StepLimits& limits) const;

 private:
  const Backends& backends_;
  const models::Dimensions& dimensions_;
  CacheOptions options_;
  int threads_;
  std::vector<uint64_t> rooms_;  // On each GPU.
};

// "cuda:0 has 300 MiB of weights and 20 MiB of cache".
std::string describe(const MemoryUse& memory);

}  // namespace doppio::generate
