#include "models/vision_transformer.h"

#include "nn/convolution.h"
#include "nn/linear.h"

namespace doppio::models {

TransformerSizes::TransformerSizes(const Config& config)
    : layers(config.size("num_hidden_layers", Config::kMostLayers)),
      width(config.size("hidden_size")),
      heads(config.size("num_attention_heads")),
      epsilon(static_cast<float>(config.positive("layer_norm_eps"))),
      activation(config.string("hidden_act")) {}

Shape read_extent(const Config& config, const char* key) {
  constexpr int64_t kLargest = 1 << 15;
  if (!config[key].is_array()) return Shape(2, config.size(key, kLargest));
  const auto sides = config[key].as_items(key);
  if (sides.size() != 2) config.refuse(key);
  return {as_size(sides[0], key, kLargest), as_size(sides[1], key, kLargest)};
}

Term add_pixels(ModelGraph& model, const Config& config, bool has_any_size) {
  std::vector<Axis> axes = {"batch_size", config.size("num_channels"), "height", "width"};
  if (!has_any_size) std::ranges::copy(read_extent(config, "image_size"), axes.begin() + 2);
  return model.input("pixel_values", DType::kFloat32, axes);
}

Term embed_patches(const nn::Scope& module, const Term& pixels, const Config& config) {
  const int64_t width = config.size("hidden_size");
  const Shape patch = read_extent(config, "patch_size");
  return nn::convolution(module, pixels, width, {patch, patch})
      .transpose({0, 2, 3, 1})
      .reshape_keeping({0, -1, width});
}

Term for_each_image(const Term& row, const Term& x) {
  return row.reshape({1, 1, -1}).op("Expand", {x.dimension(0).concat(x.integers({1, 1}), 0)});
}

bool wants_classifier(ModelGraph& model, const std::string& module) {
  const bool is_there = (model.root() / module).has();
  if (model.part() == Part::kScores && !is_there) fail(Fault::kUnsupported, "it has no classification head");
  model.weights().ignore(module + '.');
  return is_there && (model.part() == Part::kScores || model.part() == Part::kWhole);
}

void add_classifier(ModelGraph& model, const std::string& module, const Term& features) {
  model.output("logits",
               nn::linear(model.root() / module, features, model.weights().rows_of(module + ".weight")));
}

}  // namespace doppio::models
