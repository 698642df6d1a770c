#include "tasks/towers.h"

namespace doppio::tasks {

Towers::Towers(const Loader& loader, const ModelSource& files, models::Part part, const Outputs& outputs) {
  if (files.is_causal()) {
    text_.emplace(loader, files, part, std::nullopt, outputs.of_texts);
    return;
  }
  if (files.model().format == hub::Format::kOnnxParts)
    fail(Fault::kUnsupported, "it is an encoder with a decoder");
  const Runner first = loader.open(files.model(), files.has_towers() ? models::Part::kHiddenStates : part);
  const Runner second = files.has_towers() ? loader.open(files.model(), models::Part::kImageFeatures) : first;
  if (!first.text_inputs().ids.empty()) text_.emplace(loader, files, part, first, outputs.of_texts);
  if (ImageModel::find_input(second) != nullptr) image_.emplace(loader, files, second, outputs.of_images);
  if (!text_ && !image_) fail(Fault::kUnsupported, "it takes neither a text's tokens nor an image");
}

const TextModel& Towers::text() const {
  if (!text_) reject("it takes images, not text");
  return *text_;
}

const ImageModel& Towers::image() const {
  if (!image_) reject("it takes text, not images");
  return *image_;
}

}  // namespace doppio::tasks
