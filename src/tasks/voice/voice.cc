#include "tasks/voice/voice.h"

#include <cmath>

#include "core/convert.h"
#include "hub/companions.h"
#include "media/sound.h"
#include "tasks/voice/espeak.h"

namespace doppio::tasks::voice {
namespace {

constexpr double kSlowest = 0.25;
constexpr double kFastest = 4;
constexpr double kMostNoise = 2;

VoiceConfig read_voice_config(const hub::Resolved& model) {
  std::optional<VoiceConfig> config;
  if (!model.is_checkpoint())
    hub::Companions(model.path).read(hub::kVoiceFile, [&](const Json& root) {
      config = VoiceConfig::read(root);
    });
  if (!config) {
    fail(Fault::kUnsupported, "it is not a Piper voice, which is NAME.onnx with NAME.onnx.json beside it");
  }
  // A build or a machine that cannot speak the language should say so before a server listens.
  if (!config->language.empty()) phonemize(config->language, {}, nullptr);
  return *config;
}

Tensor resample(const Tensor& sound, int from_rate, int to_rate) {
  std::vector<float> samples;
  media::Samples::of(sound, from_rate).play(to_rate, [&](std::span<const float> piece) {
    samples.insert(samples.end(), piece.begin(), piece.end());
  });
  return Tensor::from(samples);
}

// As Piper does, each sentence fills the whole range.
Tensor normalize_peak(const Tensor& sound) {
  constexpr float kSilence = 1e-8F;
  const std::span<const float> samples(sound.data<float>(), sound.size());
  float peak = 0;
  bool is_finite = true;
  for (const float sample : samples) {
    peak = std::max(peak, std::abs(sample));
    is_finite &= std::isfinite(sample);
  }
  if (!is_finite) fail(Fault::kInvalidFile, "the voice gave samples that are not finite");
  Tensor result = Tensor::allocate(DType::kFloat32, {1, sound.size()});
  const float scale = peak < kSilence ? 0 : 1 / peak;
  std::ranges::transform(samples, result.data<float>(), [&](float sample) { return sample * scale; });
  return result;
}

}  // namespace

bool is_voice(const hub::Resolved& model) {
  bool has_phonemes = false;
  if (model.is_checkpoint()) return false;
  hub::Companions(model.path).read_text(hub::kVoiceFile, [&](std::string_view contents) {
    has_phonemes = contents.find("\"phoneme_id_map\"") != std::string_view::npos;
  });
  return has_phonemes;
}

Voice::Voice(const hub::Resolved& model, const Loader& loader)
    : config(read_voice_config(model)),
      network(loader.open(model, models::Part::kWhole)),
      notice(loader.options().notice) {
  for (const char* name : {"input", "input_lengths", "scales"}) {
    if (network.input(name) == nullptr)
      fail(Fault::kUnsupported, "it is not a Piper voice: it has no input \"{}\"", name);
  }
  if (!config.speakers.empty() && network.input("sid") == nullptr)
    fail(Fault::kInvalidFile, "its JSON file has {} speakers, but it has no input \"sid\"",
         config.speakers.size());
  if (network.outputs().empty()) fail(Fault::kInvalidFile, "it has no output");
  const std::string language = config.language.substr(0, config.language.find('-'));
  if (notice && (language == "cmn" || language == "yue" || language == "vi"))
    notice("espeak-ng's command marks tones differently from Piper, so this voice may mispronounce words");
}

Speech::Speech(std::shared_ptr<const Voice> voice, std::string_view text, const Delivery& delivery)
    : voice_(std::move(voice)),
      script_(text, voice_->config.language),
      sample_rate_(delivery.sample_rate != 0 ? delivery.sample_rate : voice_->config.sample_rate) {
  if (!(delivery.speed >= kSlowest && delivery.speed <= kFastest))
    reject("the speed must be from {} to {}, but is {}", kSlowest, kFastest, delivery.speed);
  if (!(delivery.noise >= 0 && delivery.noise <= kMostNoise))
    reject("the noise must be from 0 to {}, but is {}", kMostNoise, delivery.noise);

  const VoiceConfig& config = voice_->config;
  settings_["scales"] = Tensor::from<float>({static_cast<float>(config.noise_scale * delivery.noise),
                                             static_cast<float>(config.length_scale / delivery.speed),
                                             static_cast<float>(config.noise_w * delivery.noise)});
  settings_["sid"] = Tensor::from<int64_t>({config.find_speaker(delivery.speaker)});
}

Tensor Speech::synthesize(const std::vector<int64_t>& ids, const RunOptions& options) const {
  NamedTensors inputs = settings_;
  inputs["input"] = Tensor::from(ids, {1, std::ssize(ids)});
  inputs["input_lengths"] = Tensor::from<int64_t>({std::ssize(ids)});
  const Runner& network = voice_->network;
  const Tensor output = network.run(inputs, options).at(network.outputs()[0].name);
  if (!is_floating(output.dtype()))
    fail(Fault::kInvalidFile, "its output is {}, not sound", describe(output));

  const Tensor sound = convert(output, DType::kFloat32).reshaped({output.size()});
  const int own_rate = voice_->config.sample_rate;
  return normalize_peak(sample_rate_ == own_rate ? sound : resample(sound, own_rate, sample_rate_));
}

std::optional<Sentence> Speech::next(const RunOptions& options) {
  const ScriptLine* line = script_.peek(options.cancelled);
  if (line == nullptr) return std::nullopt;

  std::set<std::string> missing;
  Sentence sentence = {*line, voice_->config.encode(line->phonemes, missing), {}};
  for (const std::string& phoneme : missing) {
    if (missing_.insert(phoneme).second && voice_->notice)
      voice_->notice(text("the voice has no phoneme \"{}\", so it is left out", phoneme));
  }
  sentence.sound = synthesize(sentence.phoneme_ids, options);
  script_.pop();
  return sentence;
}

}  // namespace doppio::tasks::voice
