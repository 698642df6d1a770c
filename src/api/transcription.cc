// doppio_transcriber and doppio_transcript.
#include <doppio/transcription.h>

#include "api/hub.h"
#include "api/media.h"
#include "api/options.h"
#include "api/task_loader.h"
#include "tasks/speech/languages.h"
#include "tasks/speech/transcriber.h"

namespace speech = doppio::tasks::speech;

struct doppio_transcriber {
  speech::Transcriber task;
  doppio::media::Notice notice;
};

struct doppio_transcript {
  speech::Transcript value;
  std::string text = {};
  std::string language_name = {};
  std::vector<doppio_segment> segments = {};
  doppio_transcript_info info = {};
};

namespace doppio::api {
namespace {

doppio_segment view_of(const speech::Segment& segment) {
  return {segment.start,
          segment.end,
          {segment.text.c_str(), segment.text.size()},
          segment.tokens.data(),
          segment.tokens.size()};
}

std::unique_ptr<doppio_transcript> publish(speech::Transcript value) {
  auto result = std::make_unique<doppio_transcript>(doppio_transcript{std::move(value)});
  for (const speech::Segment& segment : result->value.segments) {
    result->text += segment.text;
    result->segments.push_back(view_of(segment));
  }
  result->language_name = speech::language_name(result->value.language);
  result->info = {{result->text.c_str(), result->text.size()},
                  result->value.language.c_str(),
                  result->language_name.c_str(),
                  result->value.seconds,
                  result->segments.data(),
                  result->segments.size()};
  return result;
}

media::SoundSource open_recording(const doppio_recording& given, const media::Notice& notice) {
  if (int{given.path != nullptr} + int{given.contents != nullptr} + int{given.sound != nullptr} != 1)
    reject("a recording needs exactly one of a path, contents and a sound");
  if (given.sound != nullptr) {
    const Tensor sound = on_host(given.sound->value);
    return [sound, samples = media::Samples::of(sound, given.sample_rate)](int rate, media::SoundSink sink) {
      samples.play(rate, sink);
    };
  }
  const std::string name = given.path != nullptr ? given.path : "the recording";
  const auto tell = [=](const std::string& message) {
    if (notice) notice(text("{}: {}", name, message));
  };
  return open_sound({name, {}, tell, {static_cast<const std::byte*>(given.contents), given.contents_size}});
}

// The result points to `given` and `run`.
speech::Request request_of(const doppio_transcribe_options& given, const doppio_run_options& run) {
  const auto obey = [](int answer) {
    if (answer != 0) fail(Fault::kCancelled, "the run was cancelled");
  };
  speech::Request request = {given.language != nullptr ? given.language : "", given.translate != 0,
                             given.timestamps != 0, given.prompt != nullptr ? given.prompt : ""};
  if (given.segment != nullptr) {
    request.segment = [&given, obey](const speech::Segment& segment) {
      const doppio_segment view = view_of(segment);
      obey(given.segment(given.user, &view));
    };
  }
  if (given.progress != nullptr)
    request.progress = [&given, obey](double done, double seconds) {
      obey(given.progress(given.user, done, seconds));
    };
  request.run = resolve_callbacks(run);
  return request;
}

}  // namespace
}  // namespace doppio::api

using namespace doppio;
using namespace doppio::api;

int doppio_is_transcriber(const char* model) {
  bool result = false;
  guard([&] {
    const hub::Format format = locate(&required(model, "model"), hub::Need::kFormat).format;
    const bool is_folder = format == hub::Format::kSafetensors || format == hub::Format::kOnnxParts;
    result = is_folder && speech::is_transcriber({locate(model, hub::Need::kSettings).path, format});
  });
  return result ? 1 : 0;
}

doppio_status doppio_transcriber_load(const char* model, const doppio_transcriber_options* options,
                                      doppio_transcriber** transcriber) {
  const auto body = [&] {
    doppio_transcriber*& result = required(transcriber, "result");
    const doppio_transcriber_options given = read_options(options);
    if (given.weights != nullptr && std::string_view(given.weights) != "q8_0")
      reject("its weights can be rounded to q8_0, but not to \"{:.40}\"", given.weights);
    const TaskLoader loader(given.model);
    result =
        new doppio_transcriber{{loader.locate(&required(model, "model")), loader, given.weights != nullptr},
                               loader.options().notice};
  };
  return guard(body, model);
}

void doppio_transcriber_release(doppio_transcriber* transcriber) { delete transcriber; }

doppio_status doppio_transcribe(const doppio_transcriber* transcriber, const doppio_recording* recording,
                                const doppio_transcribe_options* options, doppio_transcript** transcript) {
  std::unique_ptr<doppio_transcript> made;
  const auto body = [&] {
    required(transcript, "result");
    const doppio_transcriber& self = required(transcriber, "transcriber");
    const doppio_transcribe_options given = read_options(options);
    const doppio_run_options run = read_options(given.run);
    const media::SoundSource sound =
        open_recording(read_options(&required(recording, "recording")), self.notice);
    made = publish(self.task.transcribe(sound, request_of(given, run)));
  };
  // The guard's last check, that the file has not changed, can fail too.
  const doppio_status status = guard(body, recording != nullptr ? recording->path : nullptr);
  if (status == DOPPIO_OK) *transcript = made.release();
  return status;
}

void doppio_transcript_release(doppio_transcript* transcript) { delete transcript; }

const doppio_transcript_info* doppio_transcript_get_info(const doppio_transcript* transcript) {
  return transcript != nullptr ? &transcript->info : nullptr;
}

doppio_status doppio_transcript_write(const doppio_transcript* transcript, doppio_transcript_format format,
                                      doppio_tensor** text) {
  return guard([&] {
    doppio_tensor*& result = required(text, "result");
    if (static_cast<unsigned>(format) > DOPPIO_TRANSCRIPT_VTT)
      reject("there is no format {}", static_cast<int>(format));
    const auto kind = static_cast<speech::Transcript::Format>(format);
    result =
        new doppio_tensor{Tensor::from_strings({required(transcript, "transcript").value.write(kind)}, {})};
  });
}
