// How a model's images are resized and normalised, as its published files say.
#pragma once

#include <array>
#include <optional>
#include <string>

#include "formats/json.h"
#include "media/resize.h"

namespace doppio::media {

// Of a side that a file or an option asks for.
constexpr int64_t kLongestSide = 1 << 14;

// The numbers are doppio_fit's.
enum class Fit { kConfig, kStretch, kCrop, kPad, kKeep };

// A resizing, and then a window on the middle.
struct Geometry {
  enum class Scaling { kNone, kExact, kCover, kWithin };
  enum class Centering { kFloor, kNearestEven, kTruncate };  // Libraries halve an odd margin differently.

  // `crop_fraction` is for Fit::kCrop.
  static Geometry fitted(Fit fit, Extent target, double crop_fraction);

  // What every image ends as; unset if that depends on the image.
  Extent result() const { return window.is_set() || scaling != Scaling::kExact ? window : size; }

  Window place(Extent image) const;

  Scaling scaling = Scaling::kNone;
  Extent size = {};
  int64_t longest_side = 0;  // With kCover; 0 for no limit.
  int64_t multiple = 1;      // The sides are rounded down to it.
  Extent window = {};        // Unset for the whole.
  Centering centering = Centering::kFloor;
  uint8_t fill = 0;
};

using PerColor = std::array<float, kColors>;

// From one number, or three.
PerColor read_per_color(const Json& value, std::string_view key);

struct ImageRecipe {
  // torchvision's.
  static ImageRecipe for_imagenet();

  // From transformers' preprocessor_config.json. `model_type` is config.json's, for one that names no class.
  static ImageRecipe from_transformers(const Json& config, const std::string& model_type);

  // From "pretrained_cfg" in timm's config.json.
  static ImageRecipe from_timm(const Json& config);

  Geometry geometry = {};
  Filter filter = Filter::kBilinear;
  double rescale = 1.0 / 255;
  PerColor mean = {0, 0, 0};
  PerColor deviation = {1, 1, 1};
  bool is_bgr = false;
  std::string unsupported = {};  // Names a setting that is not obeyed. A chosen fit overrides it.
};

}  // namespace doppio::media
