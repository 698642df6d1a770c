#include "cli/output/sound_output.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "cli/inputs/text.h"
#include "cli/output/display.h"
#include "cli/output/elements.h"

namespace doppio::cli {

void save_wav(const std::string& path, const Tensors& outputs, uint32_t sample_rate) {
  constexpr int64_t kMostChannels = 8;
  const Tensor& output = outputs[0];
  Shape shape = output.shape();
  std::erase(shape, 1);
  if (shape.size() < 2) shape.insert(shape.begin(), 2 - shape.size(), 1);
  if (!is_floating(output.dtype()) || shape.size() > 2 || std::min(shape[0], shape[1]) > kMostChannels) {
    throw std::runtime_error(fmt::format("--wav needs samples in up to {} channels, but output \"{}\" is {}",
                                         kMostChannels, outputs.begin()->name, format_type(output)));
  }

  // The shorter axis is the channels.
  const auto [channels, length] = std::minmax(shape[0], shape[1]);
  const bool is_interleaved = shape[0] > shape[1];
  const Tensor given = output.convert(DOPPIO_FLOAT32);
  const Tensor sound = Tensor::zeros(DOPPIO_FLOAT32, {channels, length});
  const float* source = given.data<float>();
  float* target = sound.data<float>();
  for (int64_t index = 0; index < channels * length; ++index) {
    target[index] = source[is_interleaved ? index % length * channels + index / length : index];
  }
  save_audio(path, sound, sample_rate);

  const auto clipped =
      std::count_if(target, target + sound.size(), [](float sample) { return std::abs(sample) > 1; });
  if (clipped > 0)
    print_note(fmt::format("{}: clipped {} of {} samples to full scale", path, clipped, sound.size()));
}

}  // namespace doppio::cli
