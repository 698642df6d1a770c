// Whisper's log-mel spectrogram.
#pragma once

#include <span>

#include "core/tensor.h"

namespace doppio::media {

struct LogMel {
  // Gives float32[1,bands,frames], for the samples and silence after them.
  Tensor compute(std::span<const float> samples, int sample_rate) const;

  int64_t bands;
  int64_t window;  // In samples, as is the hop.
  int64_t hop;
  int64_t seconds;
};

}  // namespace doppio::media
