#include "media/image_choices.h"

#include "core/error.h"

namespace doppio::media {
namespace {

std::string colors_to_json(const std::optional<PerColor>& values) {
  return values ? text("[{},{},{}]", (*values)[0], (*values)[1], (*values)[2]) : "null";
}

std::optional<PerColor> colors_from_json(const Json& saved, std::string_view key) {
  if (!saved.has(key)) return std::nullopt;
  return read_per_color(saved[key], key);
}

}  // namespace

ImageChoices ImageChoices::from_json(const Json& saved) {
  const ImageChoices choices = {{{saved.integer("height"), saved.integer("width")},
                                 static_cast<Fit>(saved.integer("fit")),
                                 saved.real("crop_fraction")},
                                static_cast<Filter>(saved.integer("filter")),
                                saved.real("rescale"),
                                colors_from_json(saved, "mean"),
                                colors_from_json(saved, "deviation"),
                                saved.flag("is_bgr", false)};
  saved.refuse_unread({});
  choices.check();
  return choices;
}

std::string ImageChoices::to_json() const {
  return text(R"({{"height":{},"width":{},"fit":{},"crop_fraction":{},"filter":{},"rescale":{},)"
              R"("mean":{},"deviation":{},"is_bgr":{}}})",
              sizing.size.height, sizing.size.width, static_cast<int>(sizing.fit), sizing.crop_fraction,
              static_cast<int>(filter), rescale, colors_to_json(mean), colors_to_json(deviation), is_bgr);
}

void ImageChoices::check() const {
  if (sizing.fit < Fit::kConfig || sizing.fit > Fit::kKeep)
    reject("there is no fit {}", static_cast<int>(sizing.fit));
  if (filter < Filter() || filter > Filter::kLanczos)
    reject("there is no filter {}", static_cast<int>(filter));
  if (sizing.size.height < 0 || sizing.size.width < 0) reject("an image's side cannot be negative");
  if (sizing.crop_fraction != 0 && sizing.fit != Fit::kConfig && sizing.fit != Fit::kCrop)
    reject("a crop's fraction is of no use with another fit");
}

void ImageChoices::override_with(const ImageChoices& later) {
  if (later.sizing.size != Extent()) sizing.size = later.sizing.size;
  if (later.sizing.fit != Fit::kConfig || later.sizing.crop_fraction != 0)
    sizing = {sizing.size, later.sizing.fit, later.sizing.crop_fraction};
  if (later.filter != Filter()) filter = later.filter;
  if (later.rescale != 0) rescale = later.rescale;
  if (later.mean) mean = later.mean;
  if (later.deviation) deviation = later.deviation;
  is_bgr |= later.is_bgr;
}

void ImageChoices::apply_to(ImageRecipe& recipe) const {
  if (filter != Filter()) recipe.filter = filter;
  if (rescale != 0) recipe.rescale = rescale;
  recipe.mean = mean.value_or(recipe.mean);
  recipe.deviation = deviation.value_or(recipe.deviation);
  recipe.is_bgr |= is_bgr;
}

}  // namespace doppio::media
