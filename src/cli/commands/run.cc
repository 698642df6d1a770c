// doppio run

#include <fmt/format.h>

#include <algorithm>

#include "cli/commands.h"
#include "cli/commands/run_images.h"
#include "cli/commands/similarity.h"
#include "cli/flags/flags.h"
#include "cli/flags/language_flags.h"
#include "cli/flags/media_flags.h"
#include "cli/flags/model_flags.h"
#include "cli/inputs/inputs.h"
#include "cli/inputs/text_inputs.h"
#include "cli/output/download.h"
#include "cli/output/elements.h"
#include "cli/output/report.h"
#include "cli/output/sound_output.h"
#include "cli/usage_error.h"

namespace doppio::cli {
namespace {

constexpr int kDefaultTop = 5;

struct RunFlags {
  ModelOptions model;
  PreprocessorOptions preprocessing;
  ImageOptions images;  // Its report is for any other input too.
  std::vector<std::string> texts;
  std::vector<std::string> seconds;
  std::string labels;
  std::string wav;
  bool detects;
  bool compares_texts;
};

RunFlags read_run_flags() {
  const std::vector<std::string> texts = every_value("text");
  const std::vector<std::string> seconds = every_value("text-pair");
  if (!seconds.empty() && seconds.size() != texts.size())
    throw UsageError("--text-pair must be given once for each --text");
  if (FLAGS_similarity) {
    if (texts.size() < 2) throw UsageError("--similarity needs --text at least twice");
    refuse_flags({"top", "labels", "output-dir", "wav", "text-pair", "adapter", "no-ttt", "sample-rate"},
                 "--similarity");
    refuse_image_flags("--similarity");
  }
  const bool detects = was_given("draw") || was_given("min-score");
  if (detects) refuse_flags({"top"}, "--draw or --min-score");
  if (FLAGS_batch == 0) throw UsageError("--batch needs a number above 0");

  const int top = was_given("top") || FLAGS_labels.empty() || detects ? FLAGS_top : kDefaultTop;
  return {.model = model_options_from_flags(),
          .preprocessing = preprocessor_options_from_flags(),
          .images = {.report = {FLAGS_output_dir, top, FLAGS_min_score, FLAGS_json},
                     .batch = was_given("batch") ? std::optional(FLAGS_batch) : std::nullopt,
                     .draw = FLAGS_draw,
                     .memory_limit = memory_limit_from_flag()},
          .texts = texts,
          .seconds = seconds,
          .labels = FLAGS_labels,
          .wav = FLAGS_wav,
          .detects = detects,
          .compares_texts = FLAGS_similarity};
}

// The input that a run goes through image by image: a folder or a video, or else the first image.
const MediaInput* find_images(const std::vector<MediaInput>& media) {
  const MediaInput* found = nullptr;
  for (const MediaInput& input : media) {
    if (input.medium == Medium::kSound || (input.medium == Medium::kImage && found != nullptr)) continue;
    if (found != nullptr && found->medium != Medium::kImage) {
      throw UsageError("only one input can be a video, or several images");
    }
    found = &input;
  }
  return found;
}

void refuse_idle_flags(const std::vector<MediaInput>& media, const MediaInput* images, bool writes_sound) {
  if (images == nullptr) {
    refuse_image_flags("inputs that are not images");
  } else {
    refuse_flags({"wav"}, "images");
  }
  if (!writes_sound && std::ranges::count(media, Medium::kSound, &MediaInput::medium) == 0) {
    refuse_flags({"sample-rate"}, "inputs and outputs that are not sound");
  }
}

std::optional<Detector> load_detector(const Model& model, const std::string& path, const RunFlags& flags) {
  if (!flags.detects) return std::nullopt;
  TaskOptions options = {.images = flags.preprocessing, .loaded = model};
  if (!flags.labels.empty()) options.labels = read_labels(flags.labels);
  return Detector::load(path, options);
}

void add_media(const Model& model, const Preprocessor& preprocessor, const MediaInput& input,
               uint64_t memory_limit, Tensors& inputs) {
  const Port& port = *input.port;
  if (input.medium == Medium::kImage) {
    inputs.add(port.name, preprocessor.image(load_image(input.paths[0], memory_limit), port));
    return;
  }
  if (preprocessor.info().sample_rate == 0) {
    throw std::runtime_error(input.paths[0] +
                             ": expected a NumPy .npy or an ONNX .pb tensor; if this is sound, give "
                             "--sample-rate, since the model's files do not say it");
  }
  const Tensor sound = preprocessor.audio(input.paths[0], port);
  inputs.add(port.name, sound);
  // With a fixed length, not all of it is sound.
  if (port.rank == 2 && port.shape[1] < 0) add_mask(model, "attention_mask", sound, inputs);
}

int run_model(const std::string& path, Operands operands, const RunFlags& flags) {
  refuse_flags({"adapter", "no-ttt"}, "an ONNX model");
  const Model model = Model::load(path, flags.model);
  const Tensors texts = flags.texts.empty() ? Tensors() : read_texts(model, path, flags.texts, flags.seconds);
  const SortedOperands sorted = sort_operands(model, operands, texts);
  const MediaInput* images = find_images(sorted.media);

  Tensors inputs = texts;
  for (const auto& [name, tensor] : read_inputs(model, path, sorted.tensors, flags.model.memory_limit))
    inputs.add(name, tensor);
  // After a file is found missing, which is the likelier mistake.
  refuse_idle_flags(sorted.media, images, !flags.wav.empty());

  const std::optional<Detector> detector = load_detector(model, path, flags);
  std::optional<Preprocessor> preprocessor;
  if (!sorted.media.empty() || !flags.wav.empty())
    preprocessor = detector ? detector->preprocessor() : Preprocessor::load(path, flags.preprocessing);
  if (!flags.wav.empty() && preprocessor->info().sample_rate == 0) {
    throw std::runtime_error(path + ": its files do not say the sample rate; give --sample-rate");
  }
  for (const MediaInput& input : sorted.media) {
    if (&input != images) add_media(model, *preprocessor, input, flags.model.memory_limit, inputs);
  }

  const ReportOptions& report = flags.images.report;
  const Labels labels = report.top > 0 ? Labels::find(path, flags.labels) : Labels();
  if (images != nullptr)
    return run_images({model, *preprocessor, detector, labels, *images, inputs, flags.images});
  const Tensors outputs = model.run(inputs);
  if (!flags.wav.empty()) save_wav(flags.wav, outputs, preprocessor->info().sample_rate);
  Report(outputs, labels, report).print();
  return kExitDone;
}

int run_language_model(const std::string& path, Operands operands, const RunFlags& flags) {
  refuse_image_flags("a language model");
  refuse_flags({"text", "text-pair", "sample-rate", "wav", "engine-dir", "no-engine"}, "a language model");
  if (operands.size() != 1) throw UsageError("run takes one file of token ids with a language model");
  const Tensor ids = load_tensor(operands[0], nullptr, flags.model.memory_limit).convert(DOPPIO_INT32);
  if (ids.size() == 0 || ids.shape().empty() || static_cast<size_t>(ids.shape().back()) != ids.size()) {
    throw std::runtime_error(
        fmt::format("{}: expected one sequence of token ids, but it is {}", operands[0], format_type(ids)));
  }

  LanguageOptions options = language_options_from_flags();
  options.context = std::min<size_t>(ids.size(), UINT32_MAX);
  const int32_t* first = ids.data<int32_t>();
  const Tensor logits = LanguageModel::load(path, options).logits({first, first + ids.size()});
  Report({{"logits", logits}}, flags.labels.empty() ? Labels() : Labels::find(path, flags.labels),
         flags.images.report)
      .print();
  return kExitDone;
}

}  // namespace

int run(Operands operands) {
  const RunFlags flags = read_run_flags();  // Wrong usage is reported before a missing file.
  const std::string path = fetch_model(operands[0]);
  if (flags.compares_texts) {
    if (operands.size() > 1) throw UsageError("--similarity takes no files");
    print_similarities(path, flags.model, flags.texts, flags.images.report.json);
    return kExitDone;
  }
  return (is_language_model(path) ? run_language_model : run_model)(path, operands.subspan(1), flags);
}

}  // namespace doppio::cli
