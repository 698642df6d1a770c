// doppio transcribe

#include <fmt/format.h>
#include <gflags/gflags.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "cli/commands.h"
#include "cli/flags/flags.h"
#include "cli/flags/model_flags.h"
#include "cli/output/display.h"
#include "cli/output/download.h"
#include "cli/output/progress_bar.h"
#include "cli/usage_error.h"
#include "core/file_ledger.h"
#include "core/pending_file.h"

DEFINE_string(
    format, "",
    "NAME (text json srt vtt): text, json, srt or vtt; by default, as --output's extension says, or text");
DEFINE_string(language, "", "NAME: the speech's language, such as fr or French; by default, it is detected");
DEFINE_bool(timestamps, false, "time the segments even of a recording of under 30 s, as srt and vtt do");
DEFINE_bool(translate, false, "write the text in English");

namespace doppio::cli {
namespace {

struct TranscriptForm {
  std::string_view name;
  std::string_view extension;
  std::optional<TranscriptFormat> format;  // JSON is the command's own.
};

constexpr std::array<TranscriptForm, 4> kTranscriptForms = {{{"text", ".txt", DOPPIO_TRANSCRIPT_TEXT},
                                                             {"json", ".json", {}},
                                                             {"srt", ".srt", DOPPIO_TRANSCRIPT_SRT},
                                                             {"vtt", ".vtt", DOPPIO_TRANSCRIPT_VTT}}};

// With --output, --json is about what is printed.
std::optional<TranscriptFormat> format_from_flags() {
  const bool prints_json = FLAGS_json && FLAGS_output.empty();
  if (prints_json && FLAGS_format != "json") refuse_flags({"format"}, "--json, unless there is an --output");
  const std::string name = prints_json ? "json" : FLAGS_format;
  std::string extension = std::filesystem::path(FLAGS_output).extension();
  for (char& letter : extension) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  for (const TranscriptForm& form : kTranscriptForms) {
    if (name.empty() ? form.extension == extension : form.name == name) return form.format;
  }
  if (name.empty()) return DOPPIO_TRANSCRIPT_TEXT;
  throw UsageError(
      fmt::format("--format needs one of {}, but got \"{}\"", describe_flag("format").suggestions, name));
}

struct TranscribeFlags {
  TranscriberOptions model;
  TranscribeOptions request;
  std::optional<TranscriptFormat> format;
  std::string output;
  bool prints_json;
};

TranscribeFlags read_transcribe_flags() {
  const std::optional<TranscriptFormat> format = format_from_flags();
  const bool is_subtitles = format == DOPPIO_TRANSCRIPT_SRT || format == DOPPIO_TRANSCRIPT_VTT;
  ModelOptions model = model_options_from_flags();
  prefer_gpu(model);
  return {{model, FLAGS_weights},
          {FLAGS_language, FLAGS_translate, FLAGS_timestamps || is_subtitles, FLAGS_prompt},
          format,
          FLAGS_output,
          FLAGS_json || (FLAGS_output.empty() && !format)};
}

Json to_json(const Transcript& transcript) {
  Json segments = Json::array();
  for (const Segment& segment : transcript.segments())
    segments.append(Json::object({{"start", segment.start}, {"end", segment.end}, {"text", segment.text}}));
  return Json::object({{"text", transcript.text()},
                       {"language", transcript.language().empty() ? Json() : Json(transcript.language())},
                       {"duration", transcript.seconds()},
                       {"segments", segments}});
}

void expect_readable(const std::string& path) {
  try {
    MappedFile::open(path);
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(fmt::format("{}: {}", path, error.what()));
  }
}

int transcribe(Operands operands) {
  const TranscribeFlags flags = read_transcribe_flags();
  const std::optional<TranscriptFormat> format = flags.format;
  // A wrong path should not cost a download, or the whole run.
  expect_readable(operands[1]);
  if (!flags.output.empty()) FileLedger::claim_output(flags.output);
  fetch_model(operands[0]);  // The library would download it too, but with no bar.

  ProgressBar bar;
  TranscribeOptions options = flags.request;
  options.progress = [&](double done, double seconds) { bar.show(done / seconds); };
  const bool streams = flags.output.empty() && format == DOPPIO_TRANSCRIPT_TEXT;
  if (streams) {
    options.segment = [&](const Segment& segment) {
      bar.wipe();
      if (const std::string line = as_line(segment.text); !line.empty()) print_generated(stdout, line + '\n');
      std::fflush(stdout);
    };
  }
  const Transcript transcript = Transcriber::load(operands[0], flags.model).transcribe(operands[1], options);
  bar.wipe();

  if (!flags.output.empty()) {
    write_file(flags.output,
               {bytes_of(format ? transcript.write(*format) : to_json(transcript).dump() + '\n')});
  } else if (format && !streams) {
    print_generated(stdout, transcript.write(*format));
  }
  if (flags.prints_json) print_json(to_json(transcript));
  return kExitDone;
}

}  // namespace

Command transcribe_command() {
  return {
      .name = "transcribe",
      .run = transcribe,
      .operands = "MODEL FILE",
      .fewest_operands = 2,
      .most_operands = 2,
      .summary = "write down the speech in a recording",
      .description =
          "Runs a Whisper model's folder on a recording of any length, and prints a line for each segment as "
          "it comes. FILE is uncompressed WAV or, with the ffmpeg switch, any audio or video. A --prompt "
          "shows the model how to spell names and terms.",
      .example = "doppio transcribe openai/whisper-small talk.wav --output talk.srt",
      .flags = {"language", "translate", "timestamps", "prompt", "format", "output", "weights", "device",
                "threads", "precision", "reference", "memory-limit", "json"}};
}

}  // namespace doppio::cli
