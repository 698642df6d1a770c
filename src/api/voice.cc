// doppio_voice and doppio_speech.
#include "tasks/voice/voice.h"

#include <doppio/voice.h>

#include "api/hub.h"
#include "api/options.h"
#include "api/task_loader.h"
#include "media/audio_recipe.h"

struct doppio_voice {
  std::shared_ptr<const doppio::tasks::voice::Voice> task;
  doppio::media::MemoryLimit limit;
  std::vector<const char*> speakers = doppio::api::c_strings(task->config.speakers);
  doppio_voice_info info = {static_cast<uint32_t>(task->config.sample_rate), speakers.data(),
                            speakers.size()};
};

struct doppio_speech {
  doppio::tasks::voice::Speech task;
  doppio::tasks::voice::Sentence latest = {};
  doppio_sentence view = {};
};

namespace doppio::api {
namespace {

tasks::voice::Speech start_speech(const doppio_voice* voice, doppio_string text,
                                  const doppio_speak_options* options) {
  const doppio_speak_options given = read_options(options);
  return {required(voice, "voice").task,
          string_of(text),
          {given.speaker != nullptr ? given.speaker : "", given.speed != 0 ? given.speed : 1,
           given.noise != nullptr ? *given.noise : 1,
           given.sample_rate != 0 ? media::checked_sample_rate(given.sample_rate) : 0}};
}

std::optional<tasks::voice::Sentence> next_sentence(tasks::voice::Speech& speech,
                                                    const doppio_run_options* run) {
  const doppio_run_options given = read_options(run);
  return speech.next(resolve_callbacks(given));
}

}  // namespace
}  // namespace doppio::api

using namespace doppio;
using namespace doppio::api;

int doppio_is_voice(const char* model) {
  bool result = false;
  guard([&] { result = tasks::voice::is_voice(locate(&required(model, "model"), hub::Need::kSettings)); });
  return result ? 1 : 0;
}

doppio_status doppio_voice_load(const char* model, const doppio_voice_options* options,
                                doppio_voice** voice) {
  const auto body = [&] {
    doppio_voice*& result = required(voice, "result");
    const doppio_voice_options given = read_options(options);
    const TaskLoader loader(given.model, nullptr, given.loaded);
    result = new doppio_voice{
        std::make_shared<const tasks::voice::Voice>(loader.locate(&required(model, "model")), loader),
        {read_options(given.model).memory_limit}};
  };
  return guard(body, model);
}

void doppio_voice_release(doppio_voice* voice) { delete voice; }

const doppio_voice_info* doppio_voice_get_info(const doppio_voice* voice) {
  return voice != nullptr ? &voice->info : nullptr;
}

doppio_status doppio_speak(const doppio_voice* voice, doppio_string text, const doppio_speak_options* options,
                           const doppio_run_options* run, doppio_tensor** sound) {
  return guard([&] {
    doppio_tensor*& result = required(sound, "result");
    tasks::voice::Speech speech = start_speech(voice, text, options);
    std::vector<float> samples;
    while (const auto sentence = next_sentence(speech, run)) {
      const Tensor& part = sentence->sound;
      voice->limit.check_sound(static_cast<double>(std::ssize(samples) + part.size()));
      samples.insert(samples.end(), part.data<float>(), part.data<float>() + part.size());
    }
    result = new doppio_tensor{Tensor::from(samples, {1, std::ssize(samples)})};
  });
}

doppio_status doppio_speech_start(const doppio_voice* voice, doppio_string text,
                                  const doppio_speak_options* options, doppio_speech** speech) {
  return guard([&] {
    doppio_speech*& result = required(speech, "result");
    result = new doppio_speech{start_speech(voice, text, options)};
  });
}

doppio_status doppio_speech_next(doppio_speech* speech, const doppio_run_options* run,
                                 doppio_tensor** sound) {
  return guard([&] {
    doppio_tensor*& result = required(sound, "result");
    std::optional<tasks::voice::Sentence> sentence = next_sentence(required(speech, "speech").task, run);
    result = sentence ? new doppio_tensor{std::exchange(sentence->sound, {})} : nullptr;
    if (!sentence) return;
    speech->latest = std::move(*sentence);
    const auto& [line, ids, no_sound] = speech->latest;
    speech->view = {{line.text.c_str(), line.text.size()},
                    {line.phonemes.c_str(), line.phonemes.size()},
                    ids.data(),
                    ids.size(),
                    line.progress};
  });
}

void doppio_speech_release(doppio_speech* speech) { delete speech; }

const doppio_sentence* doppio_speech_get_sentence(const doppio_speech* speech) {
  return speech != nullptr ? &speech->view : nullptr;
}
