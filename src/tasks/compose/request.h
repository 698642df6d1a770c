// What one piece of sound is made with.
#pragma once

#include "runtime/options.h"

namespace doppio::tasks::compose {

constexpr int kSampleRate = 44100;
constexpr int64_t kSamplesPerLatent = 4096;

// Just under 4096 latents, the most that any of the models was trained on.
constexpr int kMostSeconds = 380;

struct Request {
  double seconds = 30;
  int64_t steps = 8;
  uint64_t seed = 0;
  std::function<void(double fraction)> progress = nullptr;  // It may throw.
  RunOptions run = {};
};

}  // namespace doppio::tasks::compose
