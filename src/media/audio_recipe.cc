#include "media/audio_recipe.h"

#include "core/error.h"
#include "media/unread_settings.h"

namespace doppio::media {
namespace {

int64_t read_count(const Json& config, std::string_view key, int64_t fallback, int64_t least, int64_t most) {
  const int64_t count = config.integer(key, fallback);
  if (count < least || count > most)
    fail(Fault::kInvalidFile, "\"{}\" must be from {} to {}", key, least, most);
  return count;
}

}  // namespace

int checked_sample_rate(int64_t rate) {
  constexpr int64_t kLowest = 1000;
  constexpr int64_t kHighest = 768000;
  if (rate < kLowest || rate > kHighest)
    reject("a sample rate must be from {} to {}, not {}", kLowest, kHighest, rate);
  return static_cast<int>(rate);
}

AudioRecipe AudioRecipe::from_transformers(const Json& config) {
  const std::string kind = config.string("feature_extractor_type", "");
  AudioRecipe recipe = {.sample_rate = checked_sample_rate(config.integer("sampling_rate"))};
  if (kind == "WhisperFeatureExtractor") {
    recipe.spectrogram = {.bands = read_count(config, "feature_size", 80, 1, 512),
                          .window = read_count(config, "n_fft", 400, 16, 1000),
                          .hop = read_count(config, "hop_length", 160, 16, 1000),
                          .seconds = read_count(config, "chunk_length", 30, 1, 60)};
  } else if (kind.empty() || kind == "Wav2Vec2FeatureExtractor" || kind == "EncodecFeatureExtractor") {
    recipe.normalizes = config.flag("do_normalize", kind == "Wav2Vec2FeatureExtractor");
  } else {
    recipe.unsupported = text("its feature extractor, {}, is not supported", kind);
    return recipe;
  }

  // Whisper's extractor works out the last three again, whatever its file says.
  static constexpr std::string_view kHarmless[] = {"_*",
                                                   "dither=0",
                                                   "do_normalize=false",
                                                   "feature_size=1",
                                                   "feature_size=2",
                                                   "padding_side=\"right\"",
                                                   "padding_value=0",
                                                   "processor_class",
                                                   "return_attention_mask",
                                                   "transformers_version",
                                                   "mel_filters",
                                                   "n_samples",
                                                   "nb_max_frames"};
  recipe.unsupported = find_unread(config, kHarmless);
  return recipe;
}

}  // namespace doppio::media
