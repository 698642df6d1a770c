// The geometry of a sliding window, shared by convolution and pooling.
#pragma once

#include "graph/attributes.h"
#include "graph/dim.h"

namespace doppio {

// Each list has an entry for each spatial axis.
struct Window {
  Integers input;
  Integers output;
  Integers kernel;
  Integers strides;
  Integers dilations;
  Integers pads_begin;
  Integers pads_end;  // With ceil_mode, the last window may reach past this padding.

  int rank() const { return static_cast<int>(kernel.size()); }

  // The same window with leading axes of size 1 added, so that one kernel serves the lower ranks too.
  Window with_rank(int rank) const;
};

// Reads and checks strides, dilations, pads, auto_pad and ceil_mode. `input` and `kernel` are spatial sizes.
Window resolve_window(const Attributes& attributes, std::span<const int64_t> input,
                      std::span<const int64_t> kernel);

// The output's spatial sizes, for a shape rule.
Dims window_output(const Attributes& attributes, std::span<const Dim> input, std::span<const Dim> kernel);

}  // namespace doppio
