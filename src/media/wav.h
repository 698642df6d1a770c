// Writing sound.
#pragma once

#include <string>

#include "core/tensor.h"

namespace doppio::media {

// `sound` is float32[channels,samples]. The file has 16-bit samples, which every player reads.
void write_wav(const std::string& path, const Tensor& sound, int sample_rate);

}  // namespace doppio::media
