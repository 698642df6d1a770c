// doppio_preprocessor.
#include <atomic>
#include <charconv>

#include "api/handles.h"
#include "api/hub.h"
#include "api/media.h"
#include "media/input.h"

struct doppio_preprocessor {
  explicit doppio_preprocessor(const std::string& model)
      : path(model), files(doppio::api::locate_path(model, doppio::hub::Need::kSettings)) {}

  std::string path;
  doppio::hub::Companions files;
  doppio_preprocessor_options options = {};
  doppio::media::ImageChoices choices;
  doppio::media::ImageRecipe image = doppio::media::ImageRecipe::for_imagenet();
  doppio::media::AudioRecipe audio;
  std::vector<std::string> labels;
  std::vector<const char*> label_pointers;
  doppio_preprocessor_info info = {};
  mutable std::atomic<bool> owes_notice = false;  // That the normalisation is a guess.
};

namespace doppio::api {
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

void read_model_config(const Json& config, doppio_preprocessor& target) {
  target.labels = read_labels(config);
  const std::string problem = config.string("problem_type", "");
  target.info.scores_are_independent =
      problem == "multi_label_classification" || target.labels.size() == 1 ? 1 : 0;
  if (config.has("sampling_rate"))
    target.audio.sample_rate = media::checked_sample_rate(config.integer("sampling_rate"));
  if (config.has("pretrained_cfg")) {
    target.image = media::ImageRecipe::from_timm(config["pretrained_cfg"]);
    target.info.has_image_config = 1;
  }
}

void read_processor(const Json& config, const std::string& model_type, doppio_preprocessor& target) {
  if (config.has("sampling_rate")) {
    target.audio = media::AudioRecipe::from_transformers(config);
  } else if (!config.is_null()) {
    target.image = media::ImageRecipe::from_transformers(config, model_type);
    target.info.has_image_config = 1;
  }
}

// Each file overrides those before it.
void read_files(doppio_preprocessor& target) {
  const auto read = [&](const char* name, FunctionRef<void(const Json&)> use) {
    target.files.read(name, [&](const Json& root) {
      if (!root.is_object()) fail(Fault::kInvalidFile, "expected a JSON object");
      use(root);
    });
  };
  std::string model_type;
  read("config.json", [&](const Json& config) {
    model_type = config.string("model_type", "");
    read_model_config(config, target);
  });
  read("preprocessor_config.json", [&](const Json& config) { read_processor(config, model_type, target); });
  read("processor_config.json", [&](const Json& config) {
    for (const char* key : {"image_processor", "feature_extractor"})
      read_processor(config[key], model_type, target);
  });
  read(hub::kVoiceFile, [&](const Json& voice) {
    const Json& audio = voice["audio"];
    if (audio.has("sample_rate"))
      target.audio.sample_rate = media::checked_sample_rate(audio.integer("sample_rate"));
  });
  read(hub::kImageChoicesFile, [&](const Json& saved) {
    target.choices = media::ImageChoices::from_json(saved);
    target.info.has_image_config = 1;
  });
}

media::ImageChoices choices_of(const doppio_preprocessor_options& given) {
  const auto colors = [](const float* values) {
    return values != nullptr ? std::optional(media::PerColor{values[0], values[1], values[2]}) : std::nullopt;
  };
  const media::ImageChoices choices = {
      {{given.height, given.width}, static_cast<media::Fit>(given.fit), given.crop_fraction},
      static_cast<media::Filter>(given.filter),
      given.rescale,
      colors(given.mean),
      colors(given.deviation),
      given.is_bgr != 0};
  choices.check();
  return choices;
}

std::unique_ptr<doppio_preprocessor> load_preprocessor(const std::string& path,
                                                       const doppio_preprocessor_options& given) {
  auto result = std::make_unique<doppio_preprocessor>(path);
  result->options = given;
  read_files(*result);
  result->choices.override_with(choices_of(given));
  result->choices.apply_to(result->image);
  if (given.sample_rate != 0) result->audio.sample_rate = media::checked_sample_rate(given.sample_rate);
  result->owes_notice =
      result->info.has_image_config == 0 && (given.mean == nullptr || given.deviation == nullptr);

  for (const std::string& label : result->labels) result->label_pointers.push_back(label.c_str());
  result->info.labels = result->label_pointers.data();
  result->info.label_count = result->labels.size();
  result->info.sample_rate = result->audio.sample_rate;
  return result;
}

media::Input input_of(const doppio_port& port, const doppio_preprocessor& preprocessor) {
  media::Input input = {text("input \"{}\" is {}", port.name != nullptr ? port.name : "",
                             port.description != nullptr ? port.description : "of another type"),
                        port.dtype == DOPPIO_UNDEFINED ? DType::kFloat32 : static_cast<DType>(port.dtype),
                        std::nullopt,
                        {preprocessor.options.memory_limit}};
  if (port.rank >= 0) input.shape.emplace(port.shape, port.shape + port.rank);
  return input;
}

doppio_placement placement_of(const media::Window& window) {
  const auto left = static_cast<float>(-window.left);
  const auto top = static_cast<float>(-window.top);
  return {static_cast<uint32_t>(window.extent.height),
          static_cast<uint32_t>(window.extent.width),
          {left, top, left + static_cast<float>(window.resized.width),
           top + static_cast<float>(window.resized.height)}};
}

}  // namespace

hub::CarriedFiles files_of(const doppio_preprocessor& preprocessor) {
  hub::CarriedFiles files = preprocessor.files.collect();
  for (const char* name : {"config.json", "preprocessor_config.json", "processor_config.json"})
    files.try_emplace(name);
  files[hub::kImageChoicesFile] = preprocessor.choices.to_json();
  return files;
}

}  // namespace doppio::api

using namespace doppio;
using namespace doppio::api;

doppio_status doppio_preprocessor_load(const char* model_path, const doppio_preprocessor_options* options,
                                       doppio_preprocessor** preprocessor) {
  return guard([&] {
    doppio_preprocessor*& result = required(preprocessor, "result");
    result = load_preprocessor(&required(model_path, "path"), read_options(options)).release();
  });
}

void doppio_preprocessor_release(doppio_preprocessor* preprocessor) { delete preprocessor; }

const doppio_preprocessor_info* doppio_preprocessor_get_info(const doppio_preprocessor* preprocessor) {
  return preprocessor != nullptr ? &preprocessor->info : nullptr;
}

doppio_status doppio_preprocessor_image(const doppio_preprocessor* preprocessor, const doppio_tensor* image,
                                        const doppio_port* port, doppio_tensor** input,
                                        doppio_placement* placement) {
  const auto body = [&] {
    doppio_tensor*& result = required(input, "result");
    const doppio_preprocessor& self = required(preprocessor, "preprocessor");
    const doppio_preprocessor_options& given = self.options;
    const media::PreparedImage prepared =
        media::prepare_image(required(image, "image").value, self.image, self.choices.sizing,
                             input_of(required(port, "port"), self));

    if (prepared.input.dtype() != DType::kUint8 && self.owes_notice.exchange(false)) {
      notice_of(given.notice, given.user,
                self.path)("there is no preprocessor_config.json, so ImageNet's settings are assumed");
    }
    result = new doppio_tensor{prepared.input};
    if (placement != nullptr) *placement = placement_of(prepared.window);
  };
  return guard(body, preprocessor != nullptr ? preprocessor->path.c_str() : nullptr);
}

doppio_status doppio_preprocessor_audio(const doppio_preprocessor* preprocessor, const char* path,
                                        const doppio_port* port, doppio_tensor** input) {
  const auto body = [&] {
    doppio_tensor*& result = required(input, "result");
    const doppio_preprocessor& self = required(preprocessor, "preprocessor");
    const std::string name = &required(path, "path");
    const media::Input wanted = input_of(required(port, "port"), self);
    const int channels = media::count_audio_channels(self.audio, wanted);
    if (self.audio.sample_rate == 0) {
      reject("to read it as sound, give a sample rate: {} has no preprocessor_config.json with one",
             self.path);
    }
    const Tensor sound =
        read_audio({name, wanted.limit, notice_of(self.options.notice, self.options.user, name)},
                   self.audio.sample_rate, channels);
    result = new doppio_tensor{media::prepare_audio(sound, self.audio, wanted)};
  };
  return guard(body, path);
}
