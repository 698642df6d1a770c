#include "formats/wav_writer.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"

namespace doppio {
namespace {

constexpr int64_t kPcmBytes = 2;

void append_little_endian(std::string& bytes, int64_t number, int64_t size) {
  for (int64_t index = 0; index < size; ++index) bytes += static_cast<char>(number >> (8 * index));
}

}  // namespace

std::string wav_header(int64_t channels, int64_t sample_rate, std::optional<int64_t> length) {
  constexpr int64_t kIntegerSamples = 1;
  constexpr int64_t kFormatBytes = 16;
  constexpr int64_t kHeaderBytes = 36;  // After the file's own name and size.
  const int64_t data_bytes = length.value_or(0) * channels * kPcmBytes;
  if (kHeaderBytes + data_bytes > UINT32_MAX) fail(Fault::kLimit, "a WAV file holds at most 4 GiB");

  std::string header = "RIFF";
  append_little_endian(header, length ? kHeaderBytes + data_bytes : UINT32_MAX, 4);
  header += "WAVEfmt ";
  append_little_endian(header, kFormatBytes, 4);
  append_little_endian(header, kIntegerSamples, 2);
  append_little_endian(header, channels, 2);
  append_little_endian(header, sample_rate, 4);
  append_little_endian(header, sample_rate * channels * kPcmBytes, 4);
  append_little_endian(header, channels * kPcmBytes, 2);
  append_little_endian(header, 8 * kPcmBytes, 2);
  header += "data";
  append_little_endian(header, length ? data_bytes : UINT32_MAX, 4);
  return header;
}

std::string to_pcm16(std::span<const float> samples, int64_t channels) {
  constexpr float kFullScale = 32768;
  const int64_t length = std::ssize(samples) / channels;
  std::string bytes;
  bytes.reserve(samples.size() * kPcmBytes);
  for (int64_t index = 0; index < length; ++index) {
    for (int64_t channel = 0; channel < channels; ++channel) {
      const float sample = samples[channel * length + index];
      if (std::isnan(sample)) reject("the sound's sample {} is not a number", index);
      append_little_endian(bytes, std::lrint(std::clamp(sample * kFullScale, -kFullScale, kFullScale - 1)),
                           kPcmBytes);
    }
  }
  return bytes;
}

}  // namespace doppio
