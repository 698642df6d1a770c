// doppio compose

#include <fmt/format.h>
#include <gflags/gflags.h>

#include <random>

#include "cli/commands.h"
#include "cli/flags/flags.h"
#include "cli/flags/media_flags.h"
#include "cli/flags/model_flags.h"
#include "cli/output/display.h"
#include "cli/output/progress_bar.h"
#include "cli/output/wav_stream.h"
#include "cli/usage_error.h"

DEFINE_double(seconds, 30, "N: how long the sound is, up to 380");
DEFINE_uint32(steps, 8, "N: the sampler's steps");

namespace doppio::cli {
namespace {

struct ComposeFlags {
  ModelOptions model;
  ComposeOptions request;
  std::string output;
  bool prints_json;
  bool tells_seed;
};

ComposeFlags read_compose_flags() {
  // A wrong length should not cost a download.
  if (!(FLAGS_seconds > 0 && FLAGS_seconds <= DOPPIO_COMPOSE_MOST_SECONDS)) {
    throw UsageError(fmt::format("--seconds must be more than 0 and at most {}, but is {}",
                                 DOPPIO_COMPOSE_MOST_SECONDS, FLAGS_seconds));
  }
  refuse_zero("steps", FLAGS_steps);
  ModelOptions model = model_options_from_flags();
  prefer_gpu(model);
  const bool has_seed = was_given("seed");
  return {model,
          {FLAGS_seconds, FLAGS_steps, has_seed ? FLAGS_seed : std::random_device()()},
          sound_output_from_flags("compose"),
          FLAGS_json,
          !has_seed};
}

int compose(Operands operands) {
  const ComposeFlags flags = read_compose_flags();
  WavStream output(flags.output);
  const Composer composer = Composer::load(operands[0], flags.model);

  ProgressBar bar;
  ComposeOptions options = flags.request;
  options.progress = [&](double fraction) { bar.show(fraction); };
  const Tensor sound = composer.compose(operands[1], options);
  bar.wipe();
  output.append(sound, DOPPIO_COMPOSE_SAMPLE_RATE);
  output.finish();

  if (flags.prints_json) {
    print_json(Json::object({{"path", flags.output}, {"duration", options.seconds}, {"seed", options.seed}}));
  } else if (flags.tells_seed) {
    print_note(fmt::format("--seed {} makes this sound again", options.seed));
  }
  return kExitDone;
}

}  // namespace

Command compose_command() {
  return {.name = "compose",
          .run = compose,
          .operands = "MODEL PROMPT",
          .fewest_operands = 2,
          .most_operands = 2,
          .summary = "make music or a sound from a description",
          .description =
              "Runs Stable Audio 3's ONNX pipeline, and writes a stereo WAV file at 44.1 kHz. MODEL is its "
              "folder "
              "or its name on the hub. End that in :sm-sfx for sound effects, or in :medium for the larger "
              "model.",
          .example = "doppio compose stabilityai/stable-audio-3-optimized \"a slow piano\" --output a.wav",
          .flags = {"seconds", "steps", "seed", "output", "device", "threads", "precision", "reference",
                    "memory-limit", "engine-dir", "no-engine", "json"}};
}

}  // namespace doppio::cli
