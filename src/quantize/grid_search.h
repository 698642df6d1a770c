// Choosing the points and scales of a block of IQ1, IQ2 or IQ3.
#pragma once

#include "quantize/packing.h"

namespace doppio::quantize {

// Any number of threads may use one at once.
class GridSearch {
 public:
  explicit GridSearch(const EncodingInfo& info);

  BlockTerms operator()(const Weights& block) const;

 private:
  struct Group;

  void list_options(const Weights& group, Group& result) const;

  const EncodingInfo& info_;
  float root_mean_square_ = 0;  // Of the levels.

  // [point / kLanes,width,kLanes]. IQ1 has its points twice, shifted up and then down.
  std::vector<float> levels_;
};

}  // namespace doppio::quantize
