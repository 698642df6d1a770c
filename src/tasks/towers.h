// A model's side for texts and its side for images. Most have one.
#pragma once

#include "tasks/image_model.h"
#include "tasks/text_model.h"

namespace doppio::tasks {

class Towers {
 public:
  // The outputs of each side, as BatchGraph takes them.
  struct Outputs {
    std::initializer_list<std::string_view> of_texts;
    std::initializer_list<std::string_view> of_images;
  };

  // Fails if the model has neither side.
  Towers(const Loader& loader, const ModelSource& files, models::Part part, const Outputs& outputs);

  bool takes_text() const { return text_.has_value(); }
  bool takes_images() const { return image_.has_value(); }

  // These fail if there is no such side.
  const TextModel& text() const;
  const ImageModel& image() const;

 private:
  std::optional<TextModel> text_;
  std::optional<ImageModel> image_;
};

}  // namespace doppio::tasks
