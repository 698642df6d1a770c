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

void check_flags() {
  const size_t texts = every_value("text").size();
  if (was_given("text-pair") && every_value("text-pair").size() != texts) {
    throw UsageError("--text-pair must be given once for each --text");
  }
  if (FLAGS_similarity && texts < 2) throw UsageError("--similarity needs --text at least twice");
  if (FLAGS_similarity)
    refuse_flags({"top", "labels", "output-dir", "wav", "text-pair", "adapter", "sample-rate"},
                 "--similarity");
  if (FLAGS_similarity) refuse_image_flags("--similarity");
  if (wants_detections()) refuse_flags({"top"}, "--draw or --min-score");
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

void refuse_idle_flags(const std::vector<MediaInput>& media, const MediaInput* images) {
  if (images == nullptr) {
    refuse_image_flags("inputs that are not images");
  } else {
    refuse_flags({"wav"}, "images");
  }
  if (FLAGS_wav.empty() && std::ranges::count(media, Medium::kSound, &MediaInput::medium) == 0) {
    refuse_flags({"sample-rate"}, "inputs and outputs that are not sound");
  }
}

// YOLO's exports come without a config, and all want the same.
Preprocessor load_preprocessor(const Model& model, const std::string& path, PreprocessorOptions options) {
  Preprocessor preprocessor = Preprocessor::load(path, options);
  if (!wants_detections() || !has_yolo_outputs(model) || preprocessor.info().has_image_config != 0)
    return preprocessor;

  constexpr uint32_t kYoloSide = 640;
  const Port& port = *model.inputs()[0];
  if (options.height == 0 && port.rank == 4 && port.shape[2] < 0) options.height = options.width = kYoloSide;
  if (options.fit == DOPPIO_FIT_CONFIG && options.crop_fraction == 0) options.fit = DOPPIO_FIT_PAD;
  if (!options.mean) options.mean = {0, 0, 0};
  if (!options.deviation) options.deviation = {1, 1, 1};
  return Preprocessor::load(path, options);
}

void add_media(const Model& model, const Preprocessor& preprocessor, const MediaInput& input,
               Tensors& inputs) {
  const Port& port = *input.port;
  if (input.medium == Medium::kImage) {
    inputs.add(port.name, preprocessor.image(load_image(input.paths[0], memory_limit_from_flag()), port));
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

Labels labels_if_wanted(const std::string& path) {
  return wants_classes() || wants_detections() ? Labels::find(path) : Labels();
}

int run_model(const std::string& path, const ModelOptions& model_options, Operands operands) {
  refuse_flags({"adapter"}, "an ONNX model");
  const PreprocessorOptions options = preprocessor_options_from_flags();
  const Model model = Model::load(path, model_options);
  const Tensors texts = was_given("text") ? read_texts(model, path) : Tensors();
  const SortedOperands sorted = sort_operands(model, operands, texts);
  const MediaInput* images = find_images(sorted.media);

  Tensors inputs = texts;
  for (const auto& [name, tensor] : read_inputs(model, path, sorted.tensors, model_options.memory_limit))
    inputs.add(name, tensor);
  refuse_idle_flags(sorted.media, images);  // After a file is found missing, which is the likelier mistake.

  std::optional<Preprocessor> preprocessor;
  if (!sorted.media.empty() || !FLAGS_wav.empty()) preprocessor = load_preprocessor(model, path, options);
  if (!FLAGS_wav.empty() && preprocessor->info().sample_rate == 0) {
    throw std::runtime_error(path + ": its files do not say the sample rate; give --sample-rate");
  }
  for (const MediaInput& input : sorted.media) {
    if (&input != images) add_media(model, *preprocessor, input, inputs);
  }

  const Labels labels = labels_if_wanted(path);
  if (images != nullptr) return run_images({model, *preprocessor, labels, *images, inputs});
  const Tensors outputs = model.run(inputs);
  if (!FLAGS_wav.empty()) save_wav(outputs, preprocessor->info().sample_rate);
  Report(outputs, labels).print();
  return kExitDone;
}

int run_language_model(const std::string& path, Operands operands) {
  refuse_image_flags("a language model");
  refuse_flags({"text", "text-pair", "sample-rate", "wav", "engine-dir", "no-engine"}, "a language model");
  if (operands.size() != 1) throw UsageError("run takes one file of token ids with a language model");
  const Tensor ids = load_tensor(operands[0], nullptr, memory_limit_from_flag()).convert(DOPPIO_INT32);
  if (ids.size() == 0 || ids.shape().empty() || static_cast<size_t>(ids.shape().back()) != ids.size()) {
    throw std::runtime_error(
        fmt::format("{}: expected one sequence of token ids, but it is {}", operands[0], format_type(ids)));
  }

  LanguageOptions options = language_options_from_flags();
  options.context = std::min<size_t>(ids.size(), UINT32_MAX);
  const int32_t* first = ids.data<int32_t>();
  const Tensor logits = LanguageModel::load(path, options).logits({first, first + ids.size()});
  Report({{"logits", logits}}, FLAGS_labels.empty() ? Labels() : Labels::find(path)).print();
  return kExitDone;
}

}  // namespace

int run(Operands operands) {
  check_flags();
  const ModelOptions options = model_options_from_flags();  // Wrong usage is reported before a missing file.
  const std::string path = fetch_model(operands[0]);
  if (FLAGS_similarity) {
    if (operands.size() > 1) throw UsageError("--similarity takes no files");
    print_similarities(path, options, every_value("text"), FLAGS_json);
    return kExitDone;
  }
  if (is_language_model(path)) return run_language_model(path, operands.subspan(1));
  return run_model(path, options, operands.subspan(1));
}

}  // namespace doppio::cli
