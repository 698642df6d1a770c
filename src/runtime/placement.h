// Where the weights and states of a graph are, if not all are on its first device.
#pragma once

#include <map>

#include "graph/graph.h"

namespace doppio {

struct Place {
  static constexpr int kHost = -1;

  int device = 0;  // Among the model's.

  // For weights on the host: with so many rows, they are streamed to a device for the run. Zero for never.
  int64_t streamed_rows = 0;

  bool is_on_host() const { return device == kHost; }
};

// A node runs where its weights or its state are. Any other follows the device of the nodes before it. Passes
// replace nodes but not these, so a placement holds through them.
class Placement {
 public:
  void set(const Value& held, Place place) { places_[key_of(held)] = place; }

  // Null if it has no place of its own.
  const Place* find(const Node& node) const {
    for (const Value* input : node.inputs) {
      const auto found = input != nullptr ? places_.find(key_of(*input)) : places_.end();
      if (found != places_.end()) return &found->second;
    }
    return nullptr;
  }

  // The same for all values that are one weight.
  static const void* key_of(const Value& held) { return held.constant ? held.constant.address() : &held; }

 private:
  std::map<const void*, Place> places_;
};

}  // namespace doppio
