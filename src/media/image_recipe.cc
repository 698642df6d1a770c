#include "media/image_recipe.h"

#include <cmath>

#include "core/error.h"

namespace doppio::media {
namespace {

using Scaling = Geometry::Scaling;
using Centering = Geometry::Centering;

constexpr PerColor kImagenetMean = {0.485F, 0.456F, 0.406F};
constexpr PerColor kImagenetDeviation = {0.229F, 0.224F, 0.225F};
constexpr PerColor kHalves = {0.5F, 0.5F, 0.5F};
constexpr double kImagenetCrop = 224.0 / 256;

int64_t scaled(int64_t side, double numerator, int64_t denominator) {
  return static_cast<int64_t>(numerator * static_cast<double>(side) / static_cast<double>(denominator));
}

Extent cover(Extent image, Extent size, int64_t longest_side) {
  const bool is_tall = image.height * size.width > image.width * size.height;
  const int64_t tight = is_tall ? image.width : image.height;
  const int64_t loose = is_tall ? image.height : image.width;
  auto side = static_cast<double>(is_tall ? size.width : size.height);
  if (longest_side > 0 && side * static_cast<double>(loose) > static_cast<double>(longest_side * tight)) {
    side = static_cast<double>(longest_side * tight) / static_cast<double>(loose);
  }
  const int64_t new_tight = std::llrint(side);
  const int64_t new_loose = new_tight == tight ? loose : scaled(loose, side, tight);
  return is_tall ? Extent{new_loose, new_tight} : Extent{new_tight, new_loose};
}

Extent within(Extent image, Extent size) {
  const auto height = static_cast<double>(image.height);
  const auto width = static_cast<double>(image.width);
  const double scale =
      std::min(static_cast<double>(size.height) / height, static_cast<double>(size.width) / width);
  return {std::llrint(height * scale), std::llrint(width * scale)};
}

int64_t halve(int64_t margin, Centering centering) {
  if (centering == Centering::kTruncate) return margin / 2;
  return centering == Centering::kFloor ? margin >> 1 : std::llrint(static_cast<double>(margin) / 2);
}

int64_t read_side(const Json& value, std::string_view key) {
  const int64_t side = value.as_integer(key);
  if (side < 1 || side > kLongestSide)
    fail(Fault::kInvalidFile, "\"{}\" must be from 1 to {}", key, kLongestSide);
  return side;
}

// A number, a list that ends with the height and the width, or an object with them.
Extent read_extent(const Json& value, std::string_view key) {
  if (value.is_object()) return {read_side(value["height"], "height"), read_side(value["width"], "width")};
  if (!value.is_array()) return {read_side(value, key), read_side(value, key)};
  const std::span<const Json> sides = value.as_items(key);
  if (sides.size() < 2) fail(Fault::kInvalidFile, "\"{}\" must have a height and a width", key);
  return {read_side(sides.last(2)[0], key), read_side(sides.back(), key)};
}

PerColor read_per_color(const Json& config, std::string_view key, const PerColor& fallback) {
  if (!config.has(key)) return fallback;
  const std::span<const Json> values =
      config[key].is_array() ? config.items(key) : std::span(&config[key], 1);
  if (values.size() != 1 && values.size() != kColors)
    fail(Fault::kInvalidFile, "\"{}\" must have 1 or 3 numbers", key);
  PerColor result{};
  for (size_t color = 0; color < result.size(); ++color) {
    result[color] = static_cast<float>(values[color % values.size()].as_real(key));
  }
  return result;
}

// Such as "convnextimageprocessor".
std::string read_family(const Json& config, const std::string& model_type) {
  std::string name =
      config.string("image_processor_type", config.string("feature_extractor_type", model_type));
  std::erase(name, '_');
  for (char& letter : name)
    letter = letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
  return name;
}

bool is_among(const std::string& family, std::initializer_list<std::string_view> parts) {
  return std::ranges::any_of(parts,
                             [&](std::string_view part) { return family.find(part) != std::string::npos; });
}

Geometry read_resizing(const Json& config, const std::string& family) {
  constexpr int64_t kDetrLongestSide = 1333;
  constexpr int64_t kYolosPatch = 16;
  const Json& size = config["size"];
  const bool is_number = !size.is_object() && !size.is_array();
  const bool is_detector = is_among(family, {"detr", "yolos"});
  const bool means_shortest =
      is_detector || is_among(family, {"clip", "bit", "dinov2", "convnext", "mobile"});
  if (!size.has("shortest_edge") && !(is_number && means_shortest)) {
    return {.scaling = Scaling::kExact, .size = read_extent(size, "size")};
  }

  Geometry geometry = {.scaling = Scaling::kCover,
                       .size = read_extent(is_number ? size : size["shortest_edge"], "size")};
  if (is_number && is_detector) geometry.longest_side = kDetrLongestSide;
  if (config.has("max_size")) geometry.longest_side = read_side(config["max_size"], "max_size");
  if (size.has("longest_edge")) geometry.longest_side = read_side(size["longest_edge"], "longest_edge");
  if (is_among(family, {"yolos"})) geometry.multiple = kYolosPatch;
  return geometry;
}

// ConvNeXT's processor, which ResNet shares, crops small sizes and stretches large ones.
Geometry read_convnext_resizing(const Json& config, const std::string& family) {
  constexpr int64_t kSmallestStretched = 384;
  const Extent size = read_resizing(config, family).size;
  const Fit fit = size.height < kSmallestStretched ? Fit::kCrop : Fit::kStretch;
  Geometry geometry = Geometry::fitted(fit, size, config.real("crop_pct", kImagenetCrop));
  geometry.centering = Centering::kFloor;
  return geometry;
}

// A step that is skipped in silence would give wrong numbers.
std::string find_unsupported(const Json& config, const std::string& family) {
  constexpr std::string_view kHandled[] = {"do_resize",        "do_center_crop",         "do_rescale",
                                           "do_normalize",     "do_flip_channel_order",  "do_convert_rgb",
                                           "do_reduce_labels", "do_convert_annotations", "do_flip_channels"};
  for (const auto& [key, value] : config.as_members("the file")) {
    const bool is_switch = key.starts_with("do_") || key == "keep_aspect_ratio" || key == "rescale_offset";
    // A detector's padding only evens out a batch.
    const bool is_harmless = key == "do_pad" && is_among(family, {"detr", "yolos"});
    if (is_switch && config.flag(key, false) && !is_harmless && std::ranges::count(kHandled, key) == 0)
      return key;
  }
  for (const char* key : {"pad_size", "size_divisor"}) {
    if (config.has(key)) return key;
  }
  if (config.has("crop_pct") && !is_among(family, {"convnext"})) return "crop_pct";
  if (family.starts_with("levit")) return "image_processor_type";  // It resizes to 256/224 of its size.
  const Json& size = config["size"];
  const bool is_known =
      !size.is_null() && (!size.is_object() || size.has("height") || size.has("shortest_edge"));
  return is_known || !config.flag("do_resize", true) ? "" : "size";
}

Filter read_filter(const Json& config, const std::string& family) {
  constexpr Filter kByNumber[] = {Filter::kNearest, Filter::kLanczos, Filter::kBilinear, Filter::kBicubic};
  if (!config.has("resample")) {
    return is_among(family, {"clip", "bit", "convnext", "deit", "beit", "siglip"}) ? Filter::kBicubic
                                                                                   : Filter::kBilinear;
  }
  const int64_t number = config.integer("resample");
  if (number < 0 || number >= std::ssize(kByNumber))
    fail(Fault::kUnsupported, "\"resample\": {} is not supported", number);
  return kByNumber[number];
}

}  // namespace

Geometry Geometry::fitted(Fit fit, Extent target, double crop_fraction) {
  constexpr uint8_t kYoloGrey = 114;
  constexpr double kSmallestFraction = 0.01;
  if (fit == Fit::kKeep) return {};
  if (fit == Fit::kStretch) return {.scaling = Scaling::kExact, .size = target};
  if (fit == Fit::kPad) {
    return {.scaling = Scaling::kWithin,
            .size = target,
            .window = target,
            .centering = Centering::kTruncate,
            .fill = kYoloGrey};
  }

  if (!(crop_fraction >= kSmallestFraction && crop_fraction <= 1)) {
    reject("a crop must keep from {} to 1 of the image, not {}", kSmallestFraction, crop_fraction);
  }
  const auto widen = [&](int64_t side) {
    return static_cast<int64_t>(static_cast<double>(side) / crop_fraction);
  };
  return {.scaling = Scaling::kCover,
          .size = {widen(target.height), widen(target.width)},
          .window = target,
          .centering = Centering::kNearestEven};
}

Window Geometry::place(Extent image) const {
  Extent resized = scaling == Scaling::kExact ? size : image;
  if (scaling == Scaling::kCover) resized = cover(image, size, longest_side);
  if (scaling == Scaling::kWithin) resized = within(image, size);
  for (int64_t* side : {&resized.height, &resized.width})
    *side = std::max(*side - *side % multiple, multiple);
  if (!window.is_set()) return {resized, resized};
  return {resized, window, halve(resized.height - window.height, centering),
          halve(resized.width - window.width, centering)};
}

ImageRecipe ImageRecipe::for_imagenet() {
  constexpr Extent kSize = {224, 224};
  return {.geometry = Geometry::fitted(Fit::kCrop, kSize, kImagenetCrop),
          .mean = kImagenetMean,
          .deviation = kImagenetDeviation};
}

ImageRecipe ImageRecipe::from_transformers(const Json& config, const std::string& model_type) {
  const std::string family = read_family(config, model_type);
  ImageRecipe recipe = {.filter = read_filter(config, family),
                        .unsupported = find_unsupported(config, family)};
  if (recipe.unsupported.empty() && config.flag("do_resize", true)) {
    recipe.geometry =
        (is_among(family, {"convnext"}) ? read_convnext_resizing : read_resizing)(config, family);
  }
  if (config.flag("do_center_crop", false))
    recipe.geometry.window = read_extent(config["crop_size"], "crop_size");

  recipe.rescale = config.flag("do_rescale", true) ? config.real("rescale_factor", recipe.rescale) : 1;
  if (config.flag("do_normalize", config.has("image_mean"))) {
    recipe.mean = read_per_color(config, "image_mean", kHalves);
    recipe.deviation = read_per_color(config, "image_std", kHalves);
  }
  recipe.is_bgr = config.flag("do_flip_channel_order", config.flag("do_flip_channels", false));
  return recipe;
}

ImageRecipe ImageRecipe::from_timm(const Json& config) {
  const Extent size = read_extent(config["input_size"], "input_size");
  ImageRecipe recipe = {
      .geometry = Geometry::fitted(Fit::kCrop, size, config.real("crop_pct", kImagenetCrop)),
      .mean = read_per_color(config, "mean", kImagenetMean),
      .deviation = read_per_color(config, "std", kImagenetDeviation)};
  const std::string filter = config.string("interpolation", "bicubic");
  if (filter == "bicubic") recipe.filter = Filter::kBicubic;
  if (filter != "bicubic" && filter != "bilinear") recipe.unsupported = "interpolation";

  const std::string mode = config.string("crop_mode", "center");
  if (mode == "squash") recipe.geometry.scaling = Scaling::kExact;
  if (mode != "squash" && mode != "center") recipe.unsupported = "crop_mode";
  return recipe;
}

}  // namespace doppio::media
