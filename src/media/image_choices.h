// What a user says about preparing images, over the model's files. A trained model keeps it.
#pragma once

#include "media/image_recipe.h"

namespace doppio::media {

struct Sizing {
  Extent size = {};
  Fit fit = Fit::kConfig;
  double crop_fraction = 0;
};

// Zero leaves each to the files.
struct ImageChoices {
  static ImageChoices from_json(const Json& saved);
  std::string to_json() const;

  // Fails on a number that is no fit or filter.
  void check() const;

  // Takes what `later` sets.
  void override_with(const ImageChoices& later);
  void apply_to(ImageRecipe& recipe) const;

  Sizing sizing = {};
  Filter filter = {};
  double rescale = 0;
  std::optional<PerColor> mean = {};
  std::optional<PerColor> deviation = {};
  bool is_bgr = false;
};

}  // namespace doppio::media
