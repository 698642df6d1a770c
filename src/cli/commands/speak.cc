// doppio speak

#include <gflags/gflags.h>

#include "cli/commands.h"
#include "cli/flags/flags.h"
#include "cli/flags/media_flags.h"
#include "cli/flags/model_flags.h"
#include "cli/inputs/text.h"
#include "cli/output/display.h"
#include "cli/output/download.h"
#include "cli/output/progress_bar.h"
#include "cli/output/wav_stream.h"
#include "cli/usage_error.h"

DECLARE_string(file);
DEFINE_double(noise, 1, "X: the voice's random variation, from 0 to 2; at 0, a text always sounds the same");
DEFINE_string(speaker, "", "NAME: one of the voice's speakers, or its number");
DEFINE_double(speed, 1, "X: how fast to speak, from 0.25 to 4");

namespace doppio::cli {
namespace {

struct SpeakFlags {
  ModelOptions model;
  SpeakOptions delivery;
  std::string file;
  std::string output;
  bool prints_json;
};

SpeakFlags read_speak_flags(Operands operands) {
  if ((operands.size() == 2) != FLAGS_file.empty()) throw UsageError("speak needs either a TEXT or a --file");
  const std::string output = sound_output_from_flags("speak");
  refuse_zero("speed", FLAGS_speed);
  refuse_zero("sample-rate", FLAGS_sample_rate);
  return {model_options_from_flags(),
          {FLAGS_speaker, FLAGS_speed, FLAGS_noise, FLAGS_sample_rate},
          FLAGS_file,
          output,
          FLAGS_json};
}

int speak(Operands operands) {
  const SpeakFlags flags = read_speak_flags(operands);
  const std::string text = flags.file.empty() ? operands[1] : read_document(flags.file);
  WavStream output(flags.output);  // A wrong path should not cost a download.
  fetch_model(operands[0]);

  const Voice voice = Voice::load(operands[0], {flags.model});
  const uint32_t rate = flags.delivery.sample_rate != 0 ? flags.delivery.sample_rate : voice.sample_rate();
  Speech speech = voice.start(text, flags.delivery);
  ProgressBar bar;
  Json sentences = Json::array();
  const auto seconds = [&] { return static_cast<double>(output.length()) / rate; };
  while (const std::optional<Sentence> sentence = speech.next()) {
    const double start = seconds();
    output.append(sentence->sound, rate);
    bar.show(sentence->progress);
    if (!flags.prints_json) continue;
    sentences.append(Json::object(
        {{"start", start}, {"end", seconds()}, {"text", sentence->text}, {"phonemes", sentence->phonemes}}));
  }
  output.finish();
  bar.wipe();

  if (flags.prints_json) {
    print_json(Json::object(
        {{"path", flags.output}, {"duration", seconds()}, {"sample_rate", rate}, {"sentences", sentences}}));
  }
  return kExitDone;
}

}  // namespace

Command speak_command() {
  return {
      .name = "speak",
      .run = speak,
      .operands = "MODEL [TEXT]",
      .fewest_operands = 1,
      .most_operands = 2,
      .summary = "read a text aloud, into a WAV file",
      .description =
          "Speaks TEXT, or the whole of a --file, with one of Piper's voices: NAME.onnx, with "
          "NAME.onnx.json beside it. With --output -, or a pipe, each sentence is written as soon as it is "
          "ready. The phonemes come from the espeak-ng program.",
      .example = "doppio speak en_US-ljspeech-medium.onnx \"Good morning.\" --output morning.wav",
      .flags = {"output", "file", "speaker", "speed", "noise", "sample-rate", "device", "threads",
                "precision", "reference", "memory-limit", "engine-dir", "no-engine", "json"}};
}

}  // namespace doppio::cli
