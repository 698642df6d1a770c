// Text to speech, with one of Piper's voices.
#pragma once

#include "tasks/runner.h"
#include "tasks/voice/script.h"
#include "tasks/voice/voice_config.h"

namespace doppio::tasks::voice {

// Whether a voice's JSON file comes with the model.
bool is_voice(const hub::Resolved& model);

// Any number of threads may use one at once.
struct Voice {
  Voice(const hub::Resolved& model, const Loader& loader);

  VoiceConfig config;
  Runner network;
  std::function<void(const std::string&)> notice;
};

struct Delivery {
  std::string speaker = {};
  double speed = 1;
  double noise = 1;     // Times the voice's own.
  int sample_rate = 0;  // Zero for the voice's own.
};

struct Sentence {
  ScriptLine line;
  std::vector<int64_t> phoneme_ids;
  Tensor sound;  // float32[1,samples], whose peak is 1.
};

// One text, as a voice reads it.
class Speech {
 public:
  Speech(std::shared_ptr<const Voice> voice, std::string_view text, const Delivery& delivery);

  // Nothing after the last. After a failure, it tries the same sentence again.
  std::optional<Sentence> next(const RunOptions& options);

 private:
  Tensor synthesize(const std::vector<int64_t>& ids, const RunOptions& options) const;

  std::shared_ptr<const Voice> voice_;
  Script script_;
  NamedTensors settings_;  // The inputs that every sentence shares.
  int sample_rate_;
  std::set<std::string> missing_;  // The phonemes that the voice lacks, so far.
};

}  // namespace doppio::tasks::voice
