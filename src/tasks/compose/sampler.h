// From noise to latents, by the ping-pong sampler of a rectified flow. At each time t, from 1 down:
//   x = (1 - t) clean + t noise,  clean = x - t velocity(x, t)
// A step is one graph. What the denoiser computes from the prompt alone is another, which runs once.
#pragma once

#include "tasks/compose/derived_graph.h"
#include "tasks/compose/request.h"

namespace doppio::tasks::compose {

// Any number of threads may use one at once.
class Sampler {
 public:
  explicit Sampler(const Runner& denoiser);

  // Gives float32[1,channels,length]. `text` and the result may be on the device.
  Tensor sample(const Tensor& text, const Tensor& mask, int64_t length, const Request& request,
                FunctionRef<void()> after_step) const;

 private:
  Runner denoiser_;
  int64_t channels_;
  DerivedGraph prelude_;
  DerivedGraph step_;

  // The last run's invariants, whose memory the next one takes: a device is slow to allocate.
  mutable Mutex mutex_;
  mutable Tensors spare_invariants_;
};

}  // namespace doppio::tasks::compose
