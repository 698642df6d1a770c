// Changing a sound's rate, with the filter that FFmpeg uses by default: a sinc of 32 zero crossings under
// Kaiser's window.
#pragma once

#include "media/sound.h"

namespace doppio::media {

class Resampler {
 public:
  Resampler(int from_rate, int to_rate, SoundSink sink);

  void add(std::span<const float> samples);
  void finish();

 private:
  void emit(int64_t most);

  int64_t from_;  // The rates, in lowest terms.
  int64_t to_;
  SoundSink sink_;
  int64_t phases_ = 0;
  int64_t taps_ = 0;
  std::vector<float> filters_;  // [phases,taps]
  std::vector<float> held_;     // The input, after silence for the first filter's left half.
  int64_t dropped_ = 0;         // From the start of that.
  int64_t taken_ = 0;
  int64_t made_ = 0;
};

}  // namespace doppio::media
