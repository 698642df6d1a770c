// WAV files.
#pragma once

#include <optional>
#include <string>

#include "media/sound.h"

namespace doppio::media {

struct Wav {
  Samples samples;
  bool is_cut_short;  // Its header promises more.
};

// Nothing unless `file` is a WAV file of integers or floating-point numbers.
std::optional<Wav> read_wav(Bytes file);

// `sound` is float32[channels,samples]. The file has 16-bit samples, which every player reads.
void write_wav(const std::string& path, const Tensor& sound, int sample_rate);

}  // namespace doppio::media
