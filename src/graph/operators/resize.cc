// Resize. It is separable, so it expands to one step for each axis, with tables that are made while
// planning: a Gather for the nearest element, and otherwise:
//
// doppio.Resample(x, indices [length,taps], weights [length,taps])
//   Output position i on "axis" is the sum over taps of weights[i,tap] x[indices[i,tap]].
#include <cmath>

#include "core/convert.h"
#include "graph/operators/families.h"
#include "graph/operators/rules.h"
#include "graph/operators/term.h"

namespace doppio::operators {
namespace {

constexpr double kMostTableEntries = 1 << 26;

enum Input { kData, kRegion, kScales, kSizes };
enum class Mode { kNearest, kLinear, kCubic };
enum class Mapping { kHalfPixel, kSymmetric, kPytorch, kAlignCorners, kAsymmetric, kCrop, kTensorFlow };

struct Scaling {
  int axis;
  int64_t from;
  int64_t to = 0;
  double scale = 1;
  double region_begin = 0;
  double region_end = 1;
};

Integers resized_axes(const Attributes& attributes, int rank) {
  return normalize_axes(attributes.integers("axes", count_up(0, rank)), rank);
}

int64_t to_size(double size) {
  if (!(size >= 0 && size < 0x1p52)) reject("an axis cannot be resized to {}", size);
  return static_cast<int64_t>(size);
}

// The product is a float32 one, as the exporter's was.
int64_t scaled_size(int64_t size, double scale) {
  return to_size(static_cast<float>(scale * static_cast<double>(size)));
}

// One of `scales` and `sizes` is empty.
std::vector<Scaling> resolve_scalings(const Attributes& attributes, const Shape& input,
                                      const std::vector<double>& scales, const Integers& sizes) {
  const Integers axes = resized_axes(attributes, static_cast<int>(input.size()));
  if ((sizes.empty() ? scales.size() : sizes.size()) != axes.size())
    reject("it needs a scale or a size for each of {} axes", axes.size());
  std::vector<Scaling> scalings;
  for (size_t index = 0; index < axes.size(); ++index) {
    Scaling scaling{static_cast<int>(axes[index]), input[axes[index]]};
    const auto from = static_cast<double>(scaling.from);
    scaling.to = sizes.empty() ? scaled_size(scaling.from, scales[index]) : sizes[index];
    scaling.scale = sizes.empty() ? scales[index] : static_cast<double>(scaling.to) / std::max(from, 1.0);
    if (scaling.to < 0 || (scaling.from == 0 && scaling.to > 0))
      reject("{} elements cannot be resized to {}", scaling.from, scaling.to);
    scalings.push_back(scaling);
  }

  const int policy = attributes.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (policy == 0 || sizes.empty()) return scalings;
  double common = scalings[0].scale;
  for (const Scaling& scaling : scalings)
    common = policy == 1 ? std::min(common, scaling.scale) : std::max(common, scaling.scale);
  for (Scaling& scaling : scalings) {
    scaling.scale = common;
    scaling.to = to_size(common * static_cast<double>(scaling.from) + 0.5);
  }
  return scalings;
}

void infer_resize(Inference& node) {
  Dims shape = node.shape(kData);
  const auto scales = node.has(kScales) ? node.reals(kScales) : std::vector<double>();
  const auto sizes = node.has(kSizes) ? node.content(kSizes) : Dims();
  if (const auto input = to_shape(shape); input && scales && sizes && to_shape(*sizes)) {
    for (const Scaling& scaling : resolve_scalings(node.attributes(), *input, *scales, *to_shape(*sizes)))
      shape[scaling.axis] = scaling.to;
    return node.set_shape(shape);
  }
  const Integers axes = resized_axes(node.attributes(), node.rank(kData));
  const bool has_sizes = sizes && sizes->size() == axes.size() &&
                         node.attributes().string("keep_aspect_ratio_policy", "stretch") == "stretch";
  const bool has_scales = sizes && sizes->empty() && scales && scales->size() == axes.size();
  for (size_t index = 0; index < axes.size(); ++index) {
    if (has_scales && (*scales)[index] == 1) continue;
    Dim& dim = shape[axes[index]];
    if (has_scales && dim.is_known()) {
      dim = scaled_size(dim.value(), (*scales)[index]);
    } else {
      dim = has_sizes ? (*sizes)[index] : Dim::unknown();
    }
  }
  node.set_shape(shape);
}

Mapping mapping_of(const Attributes& attributes) {
  return static_cast<Mapping>(
      attributes.choice("coordinate_transformation_mode",
                        {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                         "asymmetric", "tf_crop_and_resize", "tf_half_pixel_for_nn"}));
}

double source_coordinate(Mapping mapping, const Scaling& scaling, double index) {
  const auto from = static_cast<double>(scaling.from);
  const auto to = static_cast<double>(scaling.to);
  const double centred = (index + 0.5) / scaling.scale - 0.5;
  if (mapping == Mapping::kAsymmetric) return index / scaling.scale;
  if (mapping == Mapping::kTensorFlow) return centred + 0.5;
  if (mapping == Mapping::kPytorch) return to > 1 ? centred : 0;
  if (mapping == Mapping::kSymmetric) return centred + (from - to / scaling.scale) / 2;
  if (mapping == Mapping::kAlignCorners) return to > 1 ? index * (from - 1) / (to - 1) : 0;
  if (mapping == Mapping::kHalfPixel) return centred;
  const double span = (scaling.region_end - scaling.region_begin) * (from - 1);
  return scaling.region_begin * (from - 1) + (to > 1 ? index * span / (to - 1) : span / 2);
}

int64_t clamped_index(double index, int64_t size) {
  return index > 0 ? static_cast<int64_t>(std::min(index, static_cast<double>(size - 1))) : 0;
}

Term resize_nearest(const Term& x, const Attributes& attributes, const Scaling& scaling,
                    const std::vector<double>& sources) {
  enum { kFloor = 2, kCeiling, kOpset10 };
  int rounding = attributes.choice("nearest_mode",
                                   {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil", "opset_10"});
  if (rounding == kOpset10) rounding = scaling.scale < 1 ? kCeiling : kFloor;
  Integers indices;
  for (const double exact : sources) {
    // Rounding to float32 keeps a coordinate such as 3 / (6 / 10) from falling just short of a tie.
    const double source = scaling.from < (1 << 16) ? static_cast<float>(exact) : exact;
    const double choices[] = {std::ceil(source - 0.5), std::floor(source + 0.5), std::floor(source),
                              std::ceil(source)};
    indices.push_back(clamped_index(choices[rounding], scaling.from));
  }
  return x.gather(x.integers(indices), scaling.axis);
}

double filter_weight(Mode mode, double distance, double sharpness) {
  if (mode == Mode::kLinear) return std::max(1 - distance, 0.0);
  if (distance <= 1) return ((sharpness + 2) * distance - (sharpness + 3)) * distance * distance + 1;
  return distance < 2 ? sharpness * (((distance - 5) * distance + 8) * distance - 4) : 0;
}

Term resize_filtered(const Term& x, const Attributes& attributes, Mode mode, const Scaling& scaling,
                     const std::vector<double>& sources) {
  const double sharpness = attributes.real("cubic_coeff_a", -0.75F);
  const bool excludes_outside = attributes.flag("exclude_outside");
  const double squeeze = attributes.flag("antialias") ? std::min(scaling.scale, 1.0) : 1;
  const double reach = std::ceil((mode == Mode::kLinear ? 1 : 2) / squeeze);
  if (!(2 * reach * static_cast<double>(scaling.to) <= kMostTableEntries))
    fail(Fault::kLimit, "the filter is too large");
  const auto taps = static_cast<int64_t>(2 * reach);

  Integers indices;
  std::vector<double> weights;
  for (const double source : sources) {
    double total = 0;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const double index = std::floor(source) - reach + 1 + static_cast<double>(tap);
      const bool is_excluded = excludes_outside && (index < 0 || index >= static_cast<double>(scaling.from));
      indices.push_back(clamped_index(index, scaling.from));
      total += weights.emplace_back(
          is_excluded ? 0 : filter_weight(mode, std::fabs(index - source) * squeeze, sharpness));
    }
    for (auto weight = weights.end() - taps; total != 0 && weight != weights.end(); ++weight)
      *weight /= total;
  }
  const Shape table = {scaling.to, taps};
  return x.op(
      "doppio.Resample",
      {x.constant(Tensor::from(indices, table)), x.constant(convert(Tensor::from(weights, table), x->dtype))},
      {{"axis", scaling.axis}});
}

Term resize_axis(const Term& x, const Attributes& attributes, Mode mode, const Scaling& scaling) {
  if (static_cast<double>(scaling.to) > kMostTableEntries)
    fail(Fault::kLimit, "an axis of {} elements is too long", scaling.to);
  const Mapping mapping = mapping_of(attributes);
  std::vector<double> sources;
  std::vector<bool> is_inside;
  for (int64_t index = 0; index < scaling.to; ++index) {
    sources.push_back(source_coordinate(mapping, scaling, static_cast<double>(index)));
    is_inside.push_back(sources.back() >= 0 && sources.back() <= static_cast<double>(scaling.from - 1));
  }
  const Term result = mode == Mode::kNearest ? resize_nearest(x, attributes, scaling, sources)
                                             : resize_filtered(x, attributes, mode, scaling, sources);
  if (mapping != Mapping::kCrop) return result;
  const Term mask = x.constant(Tensor::from(is_inside)).unsqueeze(count_up(1, x->rank() - scaling.axis));
  return mask.where(result, x.scalar(attributes.real("extrapolation_value", 0)));
}

Values expand_resize(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  const auto reals = [&](Input index) {
    return in.has(index) ? in[index]->constant.to_doubles() : std::vector<double>();
  };
  const Integers sizes = in.has(kSizes) ? in[kSizes]->constant.to_integers() : Integers();
  std::vector<Scaling> scalings = resolve_scalings(node.attributes, in[kData].shape(), reals(kScales), sizes);
  const std::vector<double> region =
      mapping_of(node.attributes) == Mapping::kCrop ? reals(kRegion) : std::vector<double>();
  if (!region.empty() && region.size() != 2 * scalings.size())
    reject("roi must have {} entries", 2 * scalings.size());

  const auto mode = static_cast<Mode>(node.attributes.choice("mode", {"nearest", "linear", "cubic"}));
  const DType dtype = in[kData]->dtype;
  Term x = mode == Mode::kNearest || dtype == DType::kFloat64 ? in[kData] : in[kData].cast(DType::kFloat32);
  // The last axis goes first: it cannot move whole rows, and most resizes enlarge.
  for (size_t index = scalings.size(); index-- > 0;) {
    Scaling& scaling = scalings[index];
    if (!region.empty()) {
      scaling.region_begin = region[index];
      scaling.region_end = region[scalings.size() + index];
    }
    const bool is_unchanged = scaling.to == scaling.from && scaling.scale == 1 && scaling.region_begin == 0 &&
                              scaling.region_end == 1;
    if (!is_unchanged) x = resize_axis(x, node.attributes, mode, scaling);
  }
  if (x->dtype == dtype || !is_integer(dtype) || bit_count(dtype) > 16) return {x.cast(dtype)};
  return {x.op("QuantizeLinear", {x.scalar(1), in[kData].scalar(0)})};
}

void infer_resample(Inference& node) {
  Dims shape = node.shape(0);
  expect_shape(node, 2, node.shape(1, 2));
  shape[normalize_axis(node.attributes().integer("axis"), node.rank(0))] = node.shape(1)[0];
  node.set_shape(shape);
}

constexpr Schema kResizeSchemas[] = {
    {.name = "Resize",
     .inputs = {1, 4},
     .shape_inputs = inputs_at(kRegion, kScales, kSizes),
     .shapes = infer_resize,
     .expand = expand_resize},
    {.name = "doppio.Resample", .inputs = {3}, .shape_inputs = inputs_at(1), .shapes = infer_resample},
};

}  // namespace

Family resize() { return kResizeSchemas; }

}  // namespace doppio::operators
