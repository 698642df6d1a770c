#include "media/image_recipe.h"

#include <cmath>

#include "core/error.h"
#include "media/image_processors.h"
#include "media/unread_settings.h"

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

PerColor read_colors(const Json& value, std::string_view key, const PerColor& fallback) {
  return value.is_null() ? fallback : read_per_color(value, key);
}

// A processor's file, over its class's defaults.
class ProcessorConfig {
 public:
  ProcessorConfig(const Json& file, const ImageProcessor* processor)
      : file_(file),
        traits_(processor != nullptr ? processor->traits : 0),
        defaults_(Json::parse(processor != nullptr ? processor->all_defaults() : "{}")) {}

  ImageRecipe read() const {
    ImageRecipe recipe = {.filter = read_filter()};
    const bool resizes = flag("do_resize", true);
    const bool is_sized = has_known_size();
    if (resizes && is_sized)
      recipe.geometry = has(kCropsSmallSizes) ? read_cropped_resizing() : read_resizing();
    if (flag("do_center_crop", false) && !has(kCropsSmallSizes))
      recipe.geometry.window = read_extent(at("crop_size"), "crop_size");
    read_levels(recipe);
    recipe.is_bgr = flag("do_flip_channel_order", flag("do_flip_channels", false));
    if (has(kDetector)) flag("do_pad", true);
    recipe.unsupported =
        resizes && !is_sized ? "its \"size\" is not supported" : find_unread(file_, kHarmless);
    return recipe;
  }

 private:
  using enum ImageProcessor::Trait;

  static constexpr std::string_view kHarmless[] = {
      // These name the file's writer, or say how it computes.
      "_*", "feature_extractor_type", "image_processor_type", "auto_map", "data_format", "device",
      "disable_grouping", "input_data_format", "processor_class", "return_tensors", "transformers_version",
      "use_fast",
      // These concern labels, masks and text.
      "do_convert_annotations", "do_reduce_labels", "format", "ignore_index", "image_seq_length",
      "mask_*size", "num_labels", "reduce_labels", "return_segmentation_masks",
      // These are read if their step is on.
      "crop_size", "image_mean", "image_std", "rescale_factor", "size", "max_size", "default_to_square",
      "pan_and_scan_*",
      // Every image is RGB, and these steps are off.
      "do_convert_rgb", "do_*=false", "ensure_multiple_of=1", "include_top=false", "keep_aspect_ratio=false",
      "rescale_offset=false", "use_square_size=false"};

  bool has(ImageProcessor::Trait trait) const { return (traits_ & trait) != 0; }
  const Json& at(std::string_view key) const { return file_.has(key) ? file_[key] : defaults_[key]; }
  bool flag(std::string_view key, bool fallback) const {
    return file_.flag(key, defaults_.flag(key, fallback));
  }

  bool has_known_size() const {
    const Json& size = at("size");
    if (!size.is_object()) return !size.is_null();
    // Some classes count pixels with these two.
    return size.has("height") ||
           (size.has("shortest_edge") && size.integer("longest_edge", 0) <= kLongestSide);
  }

  Geometry read_resizing() const {
    constexpr int64_t kDetrLongestSide = 1333;
    constexpr int64_t kYolosPatch = 16;
    const Json& size = at("size");
    if (!size.has("shortest_edge") &&
        (!size.is_number() || flag("default_to_square", !has(kSizeIsShortestEdge))))
      return {.scaling = Scaling::kExact, .size = read_extent(size, "size")};

    Geometry geometry = {.scaling = Scaling::kCover,
                         .size = read_extent(size.is_number() ? size : size["shortest_edge"], "size")};
    if (size.is_number() && has(kDetector)) geometry.longest_side = kDetrLongestSide;
    if (file_.has("max_size")) geometry.longest_side = read_side(file_["max_size"], "max_size");
    if (size.has("longest_edge")) geometry.longest_side = read_side(size["longest_edge"], "longest_edge");
    if (has(kRoundsToPatches)) geometry.multiple = kYolosPatch;
    return geometry;
  }

  Geometry read_cropped_resizing() const {
    constexpr int64_t kSmallestStretched = 384;
    const Extent size = read_resizing().size;
    const Fit fit = size.height < kSmallestStretched ? Fit::kCrop : Fit::kStretch;
    Geometry geometry = Geometry::fitted(fit, size, file_.real("crop_pct", kImagenetCrop));
    geometry.centering = Centering::kFloor;
    return geometry;
  }

  Filter read_filter() const {
    constexpr Filter kByNumber[] = {Filter::kNearest, Filter::kLanczos, Filter::kBilinear, Filter::kBicubic};
    if (at("resample").is_null()) return Filter::kBilinear;
    const int64_t number = at("resample").as_integer("resample");
    if (number < 0 || number >= std::ssize(kByNumber))
      fail(Fault::kUnsupported, "\"resample\": {} is not supported", number);
    return kByNumber[number];
  }

  void read_levels(ImageRecipe& recipe) const {
    const bool rescales = flag("do_rescale", true);
    recipe.rescale = rescales ? file_.real("rescale_factor", recipe.rescale) : 1;
    const PerColor deviation = read_colors(at("image_std"), "image_std", kHalves);
    if (flag("do_normalize", file_.has("image_mean")) && !has(kNeverNormalizes)) {
      recipe.mean = read_colors(at("image_mean"), "image_mean", kHalves);
      recipe.deviation = deviation;
    }
    for (size_t color = 0; has(kHasTop) && color < kColors; ++color) {
      if (flag("rescale_offset", false) && rescales) recipe.mean[color] += 1;
      if (flag("include_top", true)) recipe.deviation[color] *= deviation[color];
    }
  }

  const Json& file_;
  unsigned traits_;
  Json defaults_;
};

}  // namespace

PerColor read_per_color(const Json& value, std::string_view key) {
  const std::span<const Json> values = value.is_array() ? value.as_items(key) : std::span(&value, 1);
  if (values.size() != 1 && values.size() != kColors)
    fail(Fault::kInvalidFile, "\"{}\" must have 1 or 3 numbers", key);
  PerColor result{};
  for (size_t color = 0; color < result.size(); ++color) {
    result[color] = static_cast<float>(values[color % values.size()].as_real(key));
  }
  return result;
}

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
  const std::string name = config.string("image_processor_type", config.string("feature_extractor_type", ""));
  const ImageProcessor* processor = find_image_processor(name.empty() ? model_type : name);
  ImageRecipe recipe = ProcessorConfig(config, processor).read();
  // A class may have steps that no setting shows.
  if (processor == nullptr && !name.empty() && recipe.unsupported.empty())
    recipe.unsupported = text("its image processor, {}, is not supported", name);
  return recipe;
}

ImageRecipe ImageRecipe::from_timm(const Json& config) {
  const Extent size = read_extent(config["input_size"], "input_size");
  ImageRecipe recipe = {
      .geometry = Geometry::fitted(Fit::kCrop, size, config.real("crop_pct", kImagenetCrop)),
      .mean = read_colors(config["mean"], "mean", kImagenetMean),
      .deviation = read_colors(config["std"], "std", kImagenetDeviation)};
  const std::string filter = config.string("interpolation", "bicubic");
  if (filter == "bicubic") recipe.filter = Filter::kBicubic;
  const std::string mode = config.string("crop_mode", "center");
  if (mode == "squash") recipe.geometry.scaling = Scaling::kExact;

  // timm uses the sizes for testing only when it is asked to.
  static constexpr std::string_view kHarmless[] = {
      "classifier",      "custom_load", "description", "file",           "first_conv", "fixed_input_size",
      "hf_hub_*",        "label_*",     "license",     "min_input_size", "notes",      "num_classes",
      "origin_url",      "paper_*",     "pool_size",   "source",         "tag",        "test_crop_pct",
      "test_input_size", "url",         "architecture"};
  recipe.unsupported = find_unread(config, kHarmless);
  if (filter != "bicubic" && filter != "bilinear")
    recipe.unsupported = text("\"interpolation\": {} is not supported", filter);
  if (mode != "squash" && mode != "center")
    recipe.unsupported = text("\"crop_mode\": {} is not supported", mode);
  return recipe;
}

}  // namespace doppio::media
