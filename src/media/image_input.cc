#include <cmath>

#include "core/convert.h"
#include "core/error.h"
#include "media/input.h"

namespace doppio::media {
namespace {

struct Layout {
  bool has_batch;
  bool is_channels_last;
  int64_t channels;
  Extent fixed;  // -1 for a side that is dynamic.
};

Layout layout_of(const Input& input) {
  const Shape shape = input.shape.value_or(Shape{1, kColors, -1, -1});
  const bool is_typed = is_floating(input.dtype) || input.dtype == DType::kUint8;
  if (is_typed && (shape.size() == 3 || shape.size() == 4)) {
    const bool has_batch = shape.size() == 4;
    const int64_t* sizes = shape.data() + (has_batch ? 1 : 0);
    const auto is_channels = [](int64_t size) { return size == 1 || size == kColors; };
    if (is_channels(sizes[0])) return {has_batch, false, sizes[0], {sizes[1], sizes[2]}};
    if (is_channels(sizes[2])) return {has_batch, true, sizes[2], {sizes[0], sizes[1]}};
    if (sizes[0] < 0 && has_batch) return {has_batch, false, kColors, {sizes[1], sizes[2]}};
  }
  reject("{}, but an image needs floating-point numbers or uint8, with a height, a width and 1 or 3 channels",
         input.description);
}

Extent target_of(const Sizing& sizing, const Layout& layout, const Input& input) {
  const auto settle = [&](int64_t asked, int64_t fixed) {
    if (asked > 0 && fixed >= 0 && asked != fixed) {
      reject("{}, so the size cannot be {}x{}", input.description, sizing.size.height, sizing.size.width);
    }
    const int64_t side = std::max(asked, fixed);
    if (fixed == 0 || side > kLongestSide) reject("an image's side must be from 1 to {}", kLongestSide);
    return side;
  };
  return {settle(sizing.size.height, layout.fixed.height), settle(sizing.size.width, layout.fixed.width)};
}

// The recipe's own geometry, unless the user or the input asks for another.
Geometry choose_geometry(const ImageRecipe& recipe, const Sizing& sizing, Extent target) {
  const Geometry& own = recipe.geometry;
  Fit fit = sizing.fit == Fit::kConfig && sizing.crop_fraction != 0 ? Fit::kCrop : sizing.fit;
  if (fit == Fit::kKeep) return {};
  if (fit == Fit::kConfig && !recipe.unsupported.empty()) {
    fail(Fault::kUnsupported, "in its settings for images, {}; choose a fit and a size instead",
         recipe.unsupported);
  }
  if (fit == Fit::kConfig && (target == Extent{} || target == own.result())) return own;

  // With one side given, as for a line of text, the other keeps the proportions.
  if (!target.is_set() && target != Extent{}) return {.scaling = Geometry::Scaling::kCover, .size = target};
  if (!target.is_set()) target = own.result();
  if (!target.is_set()) reject("the model does not say what size its images have: give one");

  double fraction = sizing.crop_fraction != 0 ? sizing.crop_fraction : 1;
  if (fit == Fit::kConfig) {
    fit = own.window.is_set() ? Fit::kCrop : Fit::kStretch;
    if (own.size.height > own.window.height) {
      fraction = static_cast<double>(own.window.height) / static_cast<double>(own.size.height);
    }
  }
  return Geometry::fitted(fit, target, fraction);
}

Tensor arrange(const Tensor& image, const ImageRecipe& recipe, const Layout& layout, bool is_normalized) {
  const auto [height, width] = extent_of(image);
  Shape shape =
      layout.is_channels_last ? Shape{height, width, layout.channels} : Shape{layout.channels, height, width};
  if (layout.has_batch) shape.insert(shape.begin(), 1);
  const Tensor result = Tensor::allocate(DType::kFloat32, shape);

  const int64_t pixels = height * width;
  const int64_t step = layout.is_channels_last ? layout.channels : 1;
  for (int64_t channel = 0; channel < layout.channels; ++channel) {
    std::array<float, 256> table{};
    for (int level = 0; level < std::ssize(table); ++level) {
      const auto rescaled = static_cast<float>(level * recipe.rescale);
      table[level] = is_normalized ? (rescaled - recipe.mean[channel]) / recipe.deviation[channel]
                                   : static_cast<float>(level);
    }
    if (!std::isfinite(table.back())) {
      reject("an image cannot be normalised by a mean of {} and a deviation of {}", recipe.mean[channel],
             recipe.deviation[channel]);
    }
    const uint8_t* source = image.data<uint8_t>() + (recipe.is_bgr ? kColors - 1 - channel : channel);
    float* target = result.data<float>() + channel * (layout.is_channels_last ? 1 : pixels);
    for (int64_t pixel = 0; pixel < pixels; ++pixel) target[pixel * step] = table[source[pixel * kColors]];
  }
  return result;
}

}  // namespace

Placement placement_of(const Window& window) {
  const auto left = static_cast<float>(-window.left);
  const auto top = static_cast<float>(-window.top);
  return {window.extent,
          {left, top, left + static_cast<float>(window.resized.width),
           top + static_cast<float>(window.resized.height)}};
}

PreparedImage prepare_image(const Tensor& image, const ImageRecipe& recipe, const Sizing& sizing,
                            const Input& input) {
  const Layout layout = layout_of(input);
  const Geometry geometry = choose_geometry(recipe, sizing, target_of(sizing, layout, input));
  const Window window = geometry.place(extent_of(image));
  input.limit.check_image(window.extent.height, window.extent.width, kColors * sizeof(float),
                          "the resized image");
  // The rows are resized first.
  const double shown =
      std::min(1.0, static_cast<double>(window.extent.height) / static_cast<double>(window.resized.height));
  input.limit.check_image(std::llround(shown * static_cast<double>(image.shape()[0])), window.extent.width,
                          kColors, "the image, with its rows resized,");
  const Tensor resized =
      resize(layout.channels == 1 ? to_grey(image) : image, window, recipe.filter, geometry.fill);
  return {convert(arrange(resized, recipe, layout, input.dtype != DType::kUint8), input.dtype), window};
}

}  // namespace doppio::media
