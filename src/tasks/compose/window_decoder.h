// From latents to samples, in windows that overlap, so that the working memory does not grow with the length.
#pragma once

#include "runtime/recycler.h"
#include "tasks/compose/derived_graph.h"
#include "tasks/compose/request.h"

namespace doppio::tasks::compose {

// In latents. All have one width, so that one plan serves them.
struct Windows {
  explicit Windows(int64_t length);

  int64_t width;
  Integers starts;
};

// Any number of threads may use one at once.
class WindowDecoder {
 public:
  explicit WindowDecoder(const Runner& decoder);

  // Gives float32[2,frames] on the host. `latents` may be on the device.
  Tensor decode(const Tensor& latents, int64_t frames, const Request& request,
                FunctionRef<void()> after_window) const;

 private:
  Runner decoder_;
  DerivedGraph window_;
  mutable Recycler sounds_;
};

}  // namespace doppio::tasks::compose
