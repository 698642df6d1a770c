#include "media/preprocessor.h"

#include <charconv>

namespace doppio::media {
namespace {

std::vector<std::string> read_labels(const Json& config) {
  constexpr size_t kMostClasses = 1 << 20;
  std::vector<std::string> labels;
  for (const Json& name : config.items("label_names"))
    labels.push_back(name.as_string("a label"));  // timm's.
  for (const auto& [key, name] : config.members("id2label")) {
    size_t index = kMostClasses;
    const char* end = key.data() + key.size();
    if (std::from_chars(key.data(), end, index).ptr != end || index >= kMostClasses) {
      fail(Fault::kInvalidFile, "\"id2label\" has the key \"{}\", which is not a class's number", key);
    }
    labels.resize(std::max(labels.size(), index + 1));
    labels[index] = name.as_string("a label");
  }
  return labels;
}

}  // namespace

Preprocessor::Preprocessor(const std::string& model_path, Options options)
    : options_(std::move(options)), files_(model_path) {
  read_files();
  choices_.override_with(options_.choices);
  choices_.apply_to(image_);
  if (options_.sample_rate != 0) audio_.sample_rate = checked_sample_rate(options_.sample_rate);
  owes_notice_ = !has_image_config_ && !(choices_.mean && choices_.deviation);
}

void Preprocessor::read_model_config(const Json& config) {
  labels_ = read_labels(config);
  const std::string problem = config.string("problem_type", "");
  are_scores_independent_ = problem == "multi_label_classification" || labels_.size() == 1;
  if (config.has("sampling_rate")) audio_.sample_rate = checked_sample_rate(config.integer("sampling_rate"));
  if (config.has("pretrained_cfg")) {
    image_ = ImageRecipe::from_timm(config["pretrained_cfg"]);
    has_image_config_ = true;
  }
}

void Preprocessor::read_processor(const Json& config, const std::string& model_type) {
  if (config.has("sampling_rate")) {
    audio_ = AudioRecipe::from_transformers(config);
  } else if (!config.is_null()) {
    image_ = ImageRecipe::from_transformers(config, model_type);
    has_image_config_ = true;
  }
}

// Each file overrides those before it.
void Preprocessor::read_files() {
  const auto read = [&](const char* name, FunctionRef<void(const Json&)> use) {
    files_.read(name, [&](const Json& root) {
      if (!root.is_object()) fail(Fault::kInvalidFile, "expected a JSON object");
      use(root);
    });
  };
  std::string model_type;
  read("config.json", [&](const Json& config) {
    model_type = config.string("model_type", "");
    read_model_config(config);
  });
  read("preprocessor_config.json", [&](const Json& config) { read_processor(config, model_type); });
  read("processor_config.json", [&](const Json& config) {
    for (const char* key : {"image_processor", "feature_extractor"}) read_processor(config[key], model_type);
  });
  read(hub::kVoiceFile, [&](const Json& voice) {
    const Json& audio = voice["audio"];
    if (audio.has("sample_rate")) audio_.sample_rate = checked_sample_rate(audio.integer("sample_rate"));
  });
  read(hub::kImageChoicesFile, [&](const Json& saved) {
    choices_ = ImageChoices::from_json(saved);
    has_image_config_ = true;
  });
}

PreparedImage Preprocessor::prepare_image(const Tensor& image, const Input& input) const {
  PreparedImage prepared = media::prepare_image(image, image_, choices_.sizing, input);
  if (prepared.input.dtype() != DType::kUint8 && owes_notice_.exchange(false))
    options_.notice("there is no preprocessor_config.json, so ImageNet's settings are assumed");
  return prepared;
}

hub::CarriedFiles Preprocessor::carried_files() const {
  hub::CarriedFiles files = files_.collect();
  for (const char* name : {"config.json", "preprocessor_config.json", "processor_config.json"})
    files.try_emplace(name);
  files[hub::kImageChoicesFile] = choices_.to_json();
  return files;
}

}  // namespace doppio::media
