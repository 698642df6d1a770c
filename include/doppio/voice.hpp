// Text to speech; voice.h documents the details. Include <doppio/doppio.hpp>.
#ifndef DOPPIO_VOICE_HPP_
#define DOPPIO_VOICE_HPP_

#include <doppio/voice.h>
#include <doppio/model.hpp>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace doppio {
inline namespace v1 {

// See doppio_voice_options.
struct VoiceOptions {
  ModelOptions model = {};
  std::optional<Model> loaded = std::nullopt;
};

// See doppio_speak_options.
struct SpeakOptions {
  std::string speaker = {};
  double speed = 1;
  double noise = 1;
  std::uint32_t sample_rate = 0;
};

// See doppio_sentence.
struct Sentence {
  Tensor sound;
  std::string text;
  std::string phonemes;
  std::vector<std::int64_t> phoneme_ids;
  double progress;
};

// Copies share their position. One thread at a time may use it.
class Speech {
 public:
  // Nothing after the last sentence.
  std::optional<Sentence> next(const RunOptions& run = {}) {
    const doppio_run_options raw_run = detail::to_c(run);
    doppio_tensor* sound = nullptr;
    detail::check(doppio_speech_next(handle_.get(), &raw_run, &sound));
    if (sound == nullptr) return std::nullopt;
    const doppio_sentence& raw = *doppio_speech_get_sentence(handle_.get());
    return Sentence{Tensor(sound),
                    {raw.text.data, raw.text.size},
                    {raw.phonemes.data, raw.phonemes.size},
                    {raw.phoneme_ids, raw.phoneme_ids + raw.phoneme_id_count},
                    raw.progress};
  }

 private:
  friend class Voice;

  Speech() = default;

  std::shared_ptr<doppio_speech> handle_;
};

inline bool is_voice(const std::string& model) { return doppio_is_voice(model.c_str()) != 0; }

// Copies share it, and any number of threads may use it at once.
class Voice {
 public:
  static Voice load(const std::string& model, const VoiceOptions& options = {}) {
    const auto model_options = std::make_shared<detail::RawModelOptions>(options.model);
    const doppio_voice_options raw = {sizeof raw, model_options->get(),
                                      options.loaded ? options.loaded->handle() : nullptr};
    doppio_voice* handle = nullptr;
    detail::check(doppio_voice_load(model.c_str(), &raw, &handle));
    Voice voice;
    // The deleter keeps the callbacks and the loaded model alive.
    voice.handle_.reset(
        handle, [model_options, loaded = options.loaded](doppio_voice* old) { doppio_voice_release(old); });
    return voice;
  }

  std::uint32_t sample_rate() const { return info().sample_rate; }
  std::vector<std::string> speakers() const {
    return {info().speakers, info().speakers + info().speaker_count};
  }

  // Gives float32[1,samples].
  Tensor speak(std::string_view text, const SpeakOptions& options = {}, const RunOptions& run = {}) const {
    const doppio_speak_options raw = to_c(options);
    const doppio_run_options raw_run = detail::to_c(run);
    doppio_tensor* sound = nullptr;
    detail::check(doppio_speak(handle(), {text.data(), text.size()}, &raw, &raw_run, &sound));
    return Tensor(sound);
  }

  Speech start(std::string_view text, const SpeakOptions& options = {}) const {
    const doppio_speak_options raw = to_c(options);
    doppio_speech* started = nullptr;
    detail::check(doppio_speech_start(handle(), {text.data(), text.size()}, &raw, &started));
    Speech speech;
    speech.handle_.reset(started, [voice = handle_](doppio_speech* old) { doppio_speech_release(old); });
    return speech;
  }

  doppio_voice* handle() const { return handle_.get(); }

 private:
  Voice() = default;

  // The result points to `options`.
  static doppio_speak_options to_c(const SpeakOptions& options) {
    return {sizeof(doppio_speak_options), options.speaker.c_str(), options.speed, &options.noise,
            options.sample_rate};
  }

  const doppio_voice_info& info() const { return *doppio_voice_get_info(handle()); }

  std::shared_ptr<doppio_voice> handle_;
};

}  // namespace v1
}  // namespace doppio

#endif  // DOPPIO_VOICE_HPP_
