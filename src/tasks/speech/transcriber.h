// Speech to text, for a recording of any length.
#pragma once

#include "core/fork.h"
#include "media/audio_recipe.h"
#include "tasks/speech/generation_config.h"
#include "tasks/speech/network.h"
#include "tasks/speech/transcript.h"
#include "text/tokenizer/tokenizer.h"

namespace doppio::tasks::speech {

struct Request {
  std::string language = {};  // Empty to detect it.
  bool translates = false;
  bool wants_timestamps = false;  // A recording of more than one window has them anyway.
  std::string prompt = {};
  std::function<void(const Segment&)> segment = nullptr;
  std::function<void(double done, double seconds)> progress = nullptr;
  RunOptions run = {};
};

// Whether the folder's config.json is of a family that transcribes.
bool is_transcriber(const hub::Resolved& model);

// Any number of threads may use one at once. Their windows take turns.
class Transcriber {
 public:
  Transcriber(const hub::Resolved& model, const Loader& loader, bool rounds_weights);

  // It plays `sound` twice: every level depends on the loudest.
  Transcript transcribe(const media::SoundSource& sound, const Request& request) const;

 private:
  class Run;

  media::AudioRecipe recipe_;
  GenerationConfig config_;
  std::optional<tokenizers::Tokenizer> tokenizer_;
  std::unique_ptr<Network> network_;
  mutable std::atomic<ThreadNumber> network_user_ = 0;
};

}  // namespace doppio::tasks::speech
