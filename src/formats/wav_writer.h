// The parts of a WAV file of 16-bit samples, for sound that is written whole or as it is made.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

namespace doppio {

// `length` counts each channel's samples. Without one, the sizes are the largest, as in any stream.
std::string wav_header(int64_t channels, int64_t sample_rate, std::optional<int64_t> length);

// From [channels,samples] to interleaved, little-endian integers. They clip at -1 and 1.
std::string to_pcm16(std::span<const float> samples, int64_t channels = 1);

}  // namespace doppio
