#include "media/wav.h"

#include <cmath>

#include "core/error.h"
#include "core/pending_file.h"

namespace doppio::media {
namespace {

constexpr int64_t kMostChannels = 8;
constexpr int64_t kSampleBytes = 2;
constexpr int64_t kFormatBytes = 16;
constexpr int64_t kHeaderBytes = 36;  // After the file's own name and size.

void append_number(std::string& bytes, int64_t number, int64_t size) {
  for (int64_t index = 0; index < size; ++index) bytes += static_cast<char>(number >> (8 * index));
}

std::string make_header(int64_t channels, int64_t sample_rate, int64_t data_bytes) {
  constexpr int64_t kIntegerSamples = 1;
  std::string header = "RIFF";
  append_number(header, kHeaderBytes + data_bytes, 4);
  header += "WAVEfmt ";
  append_number(header, kFormatBytes, 4);
  append_number(header, kIntegerSamples, 2);
  append_number(header, channels, 2);
  append_number(header, sample_rate, 4);
  append_number(header, sample_rate * channels * kSampleBytes, 4);
  append_number(header, channels * kSampleBytes, 2);
  append_number(header, 8 * kSampleBytes, 2);
  header += "data";
  append_number(header, data_bytes, 4);
  return header;
}

}  // namespace

void write_wav(const std::string& path, const Tensor& sound, int sample_rate) {
  constexpr float kFullScale = 32768;
  if (sound.dtype() != DType::kFloat32 || sound.rank() != 2 || sound.shape()[0] < 1 ||
      sound.shape()[0] > kMostChannels) {
    reject("sound must be float32[channels,samples], with 1 to {} channels, but this is {}", kMostChannels,
           describe(sound));
  }
  if (kHeaderBytes + sound.size() * kSampleBytes > UINT32_MAX)
    fail(Fault::kLimit, "a WAV file holds at most 4 GiB");

  const int64_t channels = sound.shape()[0];
  const int64_t length = sound.shape()[1];
  const std::vector<float> samples = sound.to_floats();
  std::string bytes = make_header(channels, sample_rate, sound.size() * kSampleBytes);
  for (int64_t index = 0; index < length; ++index) {
    for (int64_t channel = 0; channel < channels; ++channel) {
      const float sample = samples[channel * length + index];
      if (std::isnan(sample)) reject("the sound's sample {} is not a number", index);
      append_number(bytes, std::lrint(std::clamp(sample * kFullScale, -kFullScale, kFullScale - 1)),
                    kSampleBytes);
    }
  }
  write_file(path, {bytes_of(bytes)});
}

}  // namespace doppio::media
