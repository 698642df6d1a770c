// What a step's graph would take of a device's memory.
#pragma once

#include "generate/budget.h"
#include "runtime/backend.h"

namespace doppio::generate {

// A node's weights, or a state, with whatever other nodes use them.
struct Holding {
  // In the order in which they leave a device that lacks room: a token reads the least of the first.
  enum Kind { kTable, kExperts, kFeedForward, kOtherWeights, kState, kKindCount };

  const Value* held;
  Kind kind;
  std::string group;  // Those of one kind and group move together.
  uint64_t device_bytes;
  uint64_t stored_bytes;
  double used_share = 1;  // By one token.
  bool can_stream = false;
};

struct Survey {
  std::vector<Holding> holdings;  // In the order of their first use.
  uint64_t small_bytes = 0;       // Of the other constants.
  uint64_t working_bytes = 0;
  uint64_t streaming_bytes = 0;  // In its place, if weights are streamed.

  uint64_t weight_bytes() const;

  static Survey of(const Graph& graph, const Backend& device, const StepLimits& limits, int64_t vocabulary);
};

}  // namespace doppio::generate
