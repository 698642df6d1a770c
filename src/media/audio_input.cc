#include <cmath>
#include <numeric>

#include "core/convert.h"
#include "core/error.h"
#include "media/input.h"

namespace doppio::media {
namespace {

// [time], [batch,time], [batch,channels,time] or [batch,time,channels].
struct SoundLayout {
  size_t rank;
  int64_t length;  // -1 if it is dynamic.
  int64_t channels = 1;
  bool is_channels_last = false;
};

SoundLayout sound_layout_of(const Input& input) {
  const Shape shape = input.shape.value_or(Shape{1, -1});
  const auto is_channels = [](int64_t size) { return size == 1 || size == 2; };
  if (is_floating(input.dtype)) {
    if (shape.size() == 1 || shape.size() == 2) return {shape.size(), shape.back()};
    if (shape.size() == 3 && is_channels(shape[1])) return {3, shape[2], shape[1]};
    if (shape.size() == 3 && is_channels(shape[2])) return {3, shape[1], shape[2], true};
    if (shape.size() == 3 && shape[1] < 0 && shape[2] < 0) return {3, -1};
  }
  reject("{}, but sound needs floating-point numbers, with a length and perhaps 1 or 2 channels",
         input.description);
}

void expect_room(int64_t length, int64_t room, int sample_rate) {
  if (length <= room) return;
  reject("the sound lasts {:.2f} s ({} samples), but the model takes at most {:.2f} s ({})",
         static_cast<double>(length) / sample_rate, length, static_cast<double>(room) / sample_rate, room);
}

void normalize(std::span<float> samples) {
  constexpr double kEpsilon = 1e-7;
  const auto count = static_cast<double>(samples.size());
  const double mean = std::accumulate(samples.begin(), samples.end(), 0.0) / count;
  double squares = 0;
  for (const float sample : samples) squares += (sample - mean) * (sample - mean);
  const double deviation = std::sqrt(squares / count + kEpsilon);
  for (float& sample : samples) sample = static_cast<float>((sample - mean) / deviation);
}

Tensor arrange_sound(const Tensor& sound, const SoundLayout& layout) {
  const int64_t given = sound.shape()[1];
  const int64_t length = std::max(given, layout.length);
  Shape shape =
      layout.is_channels_last ? Shape{1, length, layout.channels} : Shape{1, layout.channels, length};
  shape.erase(shape.begin(), shape.end() - static_cast<ptrdiff_t>(layout.rank));

  const Tensor result = Tensor::zeros(DType::kFloat32, shape);
  const int64_t step = layout.is_channels_last ? layout.channels : 1;
  for (int64_t channel = 0; channel < layout.channels; ++channel) {
    const float* source = sound.data<float>() + channel * given;
    float* target = result.data<float>() + channel * (layout.is_channels_last ? 1 : length);
    for (int64_t index = 0; index < given; ++index) target[index * step] = source[index];
  }
  return result;
}

}  // namespace

int count_audio_channels(const AudioRecipe& recipe, const Input& input) {
  if (!recipe.unsupported.empty()) {
    fail(Fault::kUnsupported, "in the model's settings for sound, {}", recipe.unsupported);
  }
  return recipe.spectrogram ? 1 : static_cast<int>(sound_layout_of(input).channels);
}

Tensor prepare_audio(const Tensor& sound, const AudioRecipe& recipe, const Input& input) {
  const int64_t length = sound.shape()[1];
  if (recipe.spectrogram) {
    expect_room(length, recipe.spectrogram->seconds * recipe.sample_rate, recipe.sample_rate);
    return convert(
        recipe.spectrogram->compute({sound.data<float>(), static_cast<size_t>(length)}, recipe.sample_rate),
        input.dtype);
  }

  const SoundLayout layout = sound_layout_of(input);
  if (layout.length >= 0) expect_room(length, layout.length, recipe.sample_rate);
  input.limit.check_sound(static_cast<double>(layout.length) * static_cast<double>(layout.channels));
  const Tensor samples = recipe.normalizes ? sound.clone() : sound;
  if (recipe.normalizes) normalize({samples.data<float>(), static_cast<size_t>(samples.size())});
  return convert(arrange_sound(samples, layout), input.dtype);
}

}  // namespace doppio::media
