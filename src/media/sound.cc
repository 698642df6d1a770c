#include "media/sound.h"

#include <cstring>

#include "core/error.h"
#include "media/audio_recipe.h"
#include "media/resampler.h"

namespace doppio::media {
namespace {

constexpr int64_t kPieceLength = 1 << 15;

template <typename T>
float read_float(const std::byte* source) {
  T number;
  std::memcpy(&number, source, sizeof number);
  return static_cast<float>(number);
}

// From -1 to 1.
float read_sample(const Samples& samples, const std::byte* source) {
  if (samples.kind == Samples::Kind::kFloat)
    return samples.size == sizeof(float) ? read_float<float>(source) : read_float<double>(source);
  uint32_t word = 0;
  for (int64_t index = 0; index < samples.size; ++index)
    word = word >> 8 | static_cast<uint32_t>(source[index]) << 24;
  if (samples.kind == Samples::Kind::kUnsigned) word ^= 1U << 31;
  return static_cast<float>(static_cast<int32_t>(word)) * 0x1p-31F;
}

}  // namespace

Samples Samples::of(const Tensor& sound, int64_t sample_rate) {
  const DType dtype = sound.dtype();
  const bool is_float = dtype == DType::kFloat32 || dtype == DType::kFloat64;
  const bool is_usual =
      is_float || dtype == DType::kInt16 || dtype == DType::kInt32 || dtype == DType::kUint8;
  if (!is_usual || sound.rank() < 1 || sound.rank() > 2) {
    reject("sound must be float32, float64, int16, int32 or uint8, with one or two axes, but this is {}",
           describe(sound));
  }
  const Shape& shape = sound.shape();
  const int64_t channels = sound.rank() == 1 ? 1 : std::max<int64_t>(std::ranges::min(shape), 1);
  return {sound.bytes(),
          is_float                 ? Kind::kFloat
          : dtype == DType::kUint8 ? Kind::kUnsigned
                                   : Kind::kSigned,
          static_cast<int64_t>(element_size(dtype)),
          channels,
          sound.size() / channels,
          checked_sample_rate(sample_rate),
          shape.back() == channels};
}

void Samples::play(int wanted_rate, SoundSink sink) const {
  const int64_t time_stride = is_interleaved ? channels * size : size;
  const int64_t channel_stride = is_interleaved ? size : length * size;
  Resampler resampler(sample_rate, wanted_rate, sink);
  std::vector<float> piece;
  for (int64_t first = 0; first < length; first += kPieceLength) {
    piece.resize(std::min(kPieceLength, length - first));
    const std::byte* const start = data + first * time_stride;
    for (int64_t index = 0; index < std::ssize(piece); ++index) {
      float sum = 0;
      for (int64_t channel = 0; channel < channels; ++channel)
        sum += read_sample(*this, start + index * time_stride + channel * channel_stride);
      piece[index] = sum / static_cast<float>(channels);
    }
    if (file != nullptr) file->drop_pages({start, piece.size() * time_stride});
    resampler.add(piece);
  }
  resampler.finish();
}

}  // namespace doppio::media
