#include "serve/models/card.h"

#include <sys/stat.h>

#include <doppio/hub.hpp>
#include <doppio/tasks.hpp>
#include <doppio/transcription.hpp>
#include <doppio/voice.hpp>

#include "serve/metrics.h"
#include "serve/models/folder.h"

namespace doppio::serve {
namespace {

const char* name_of_format(doppio_format format) {
  if (format == DOPPIO_FORMAT_GGUF) return "gguf";
  return format == DOPPIO_FORMAT_SAFETENSORS ? "safetensors" : "onnx";
}

bool can_fill_in(const LanguageModel& model) {
  try {
    return !model.encode_infill("a", "b").empty();
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

ModelKind kind_of(const std::string& path) {
  if (is_language_model(path))
    return is_embedding_model(path) ? ModelKind::kPooledLanguage : ModelKind::kLanguage;
  return is_transcriber(path) ? ModelKind::kSpeech : ModelKind::kGraph;
}

unsigned capabilities_of(const LanguageModel& model) {
  const doppio_language_info& info = model.info();
  const auto only_if = [](bool has, Capability capability) { return has ? capability : 0U; };
  return kCompletes | only_if(info.has_chat_template != 0, kChats) |
         only_if(info.takes_images != 0, kSeesImages) | only_if(info.calls_tools != 0, kCallsTools) |
         only_if(info.reasons != 0, kReasons) | only_if(can_fill_in(model), kFillsIn);
}

ModelCard::ModelCard(Source given) : source(std::move(given)), label(serve::label("model", source.name)) {}

void ModelCard::measure_files() {
  const LocalModel files = resolve_model(source.path);
  format = name_of_format(files.format);
  weight_bytes = count_weight_bytes(files);
  struct stat status {};
  if (stat(files.path.c_str(), &status) == 0) modified = status.st_mtime;
}

void ModelCard::outline() {
  // If it is broken, any request should get that as the reason.
  unknown_capabilities = ~0U;
  measure_files();
  const ModelKind kind = kind_of(source.path);
  if (kind == ModelKind::kLanguage) {
    LanguageOptions options;
    options.model.allow_unsupported = true;
    const LanguageModel model = LanguageModel::load(source.path, options);
    describe(model);
    context = model.info().trained_context;
    capabilities = capabilities_of(model);
  } else if (kind == ModelKind::kSpeech) {
    capabilities = kTranscribes;
  } else if (is_embedding_model(source.path)) {
    capabilities = kEmbeds;
  } else if (is_voice(source.path)) {
    capabilities = kSpeaks;
  }
  unknown_capabilities = kind == ModelKind::kGraph ? kEmbeds | kScores | kRunsTensors : 0;
}

void ModelCard::describe(const LanguageModel& model) {
  const doppio_language_info& info = model.info();
  architecture = info.architecture;
  parameter_count = info.parameter_count;
}

std::vector<std::string> ModelCard::list_capabilities(std::span<const CapabilityName> names) const {
  std::vector<std::string> list;
  for (const auto& [capability, name] : names) {
    if (can(capability)) list.emplace_back(name);
  }
  return list;
}

}  // namespace doppio::serve
