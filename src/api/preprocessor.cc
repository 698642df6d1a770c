// doppio_preprocessor.
#include "api/preprocessor.h"

#include "api/handles.h"
#include "api/hub.h"
#include "api/media.h"

namespace doppio::api {
namespace {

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

media::Input input_of(const doppio_port& port, const doppio_preprocessor& preprocessor) {
  media::Input input = {text("input \"{}\" is {}", port.name != nullptr ? port.name : "",
                             port.description != nullptr ? port.description : "of another type"),
                        port.dtype == DOPPIO_UNDEFINED ? DType::kFloat32 : static_cast<DType>(port.dtype),
                        std::nullopt, preprocessor.value->limit()};
  if (port.rank >= 0) input.shape.emplace(port.shape, port.shape + port.rank);
  return input;
}

doppio_placement view_of(const media::Placement& placement) {
  const auto [left, top, right, bottom] = placement.image;
  return {static_cast<uint32_t>(placement.input.height),
          static_cast<uint32_t>(placement.input.width),
          {left, top, right, bottom}};
}

}  // namespace

std::shared_ptr<media::Preprocessor> load_preprocessor(const std::string& model,
                                                       const doppio_preprocessor_options& given) {
  return std::make_shared<media::Preprocessor>(
      locate_path(model, hub::Need::kSettings),
      media::Preprocessor::Options{choices_of(given),
                                   given.sample_rate,
                                   {given.memory_limit},
                                   notice_of(given.notice, given.user, model)});
}

}  // namespace doppio::api

using namespace doppio;
using namespace doppio::api;

doppio_preprocessor::doppio_preprocessor(std::string model, const doppio_preprocessor_options& given,
                                         std::shared_ptr<const media::Preprocessor> loaded)
    : path(std::move(model)), options(given), value(std::move(loaded)), labels(c_strings(value->labels())) {
  info = {value->has_image_config() ? 1 : 0, static_cast<uint32_t>(value->audio().sample_rate), labels.data(),
          labels.size(), value->are_scores_independent() ? 1 : 0};
}

doppio_status doppio_preprocessor_load(const char* model_path, const doppio_preprocessor_options* options,
                                       doppio_preprocessor** preprocessor) {
  return guard([&] {
    doppio_preprocessor*& result = required(preprocessor, "result");
    const doppio_preprocessor_options given = read_options(options);
    const std::string path = &required(model_path, "path");
    result = new doppio_preprocessor(path, given, load_preprocessor(path, given));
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
    const media::PreparedImage prepared =
        self.value->prepare_image(required(image, "image").value, input_of(required(port, "port"), self));
    result = new doppio_tensor{prepared.input};
    if (placement != nullptr) *placement = view_of(media::placement_of(prepared.window));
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
    const int channels = media::count_audio_channels(self.value->audio(), wanted);
    if (self.value->audio().sample_rate == 0) {
      reject("to read it as sound, give a sample rate: {} has no preprocessor_config.json with one",
             self.path);
    }
    const Tensor sound =
        read_audio({name, wanted.limit, notice_of(self.options.notice, self.options.user, name)},
                   self.value->audio().sample_rate, channels);
    result = new doppio_tensor{media::prepare_audio(sound, self.value->audio(), wanted)};
  };
  return guard(body, path);
}
