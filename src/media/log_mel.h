// Whisper's log-mel spectrogram.
#pragma once

#include "media/sound.h"

namespace doppio::media {

struct LogMel {
  // Gives float32[1,bands,frames], for at most `seconds` of samples and silence after them.
  Tensor compute(std::span<const float> samples, int sample_rate) const;

  // The same in two steps, for sound of any length. The first gives each frame's power in each band, and
  // returns the number of samples; silence follows a sound of under `seconds`. The second needs the largest
  // power of all.
  using FrameSink = FunctionRef<void(std::span<const float> powers)>;
  int64_t measure(const SoundSource& sound, int sample_rate, FrameSink sink) const;
  static float level_of(float power, float peak);

  static constexpr float kLeastPower = 1e-10F;  // Any less counts as this.

  int64_t bands;
  int64_t window;  // In samples, as is the hop.
  int64_t hop;
  int64_t seconds;
};

}  // namespace doppio::media
