// ViT and DINOv2.
#include "models/vision_transformer.h"
#include "nn/activation.h"
#include "nn/attention.h"
#include "nn/linear.h"
#include "nn/norm.h"

namespace doppio::models::vit {
namespace {

Term attend(const nn::Scope& block, const Term& x, const TransformerSizes& sizes) {
  const auto part = [&](const char* name) {
    return nn::linear(block / "attention.attention" / name, x, sizes.width);
  };
  const Term mixed = nn::attention({part("query"), part("key"), part("value")}, sizes.heads);
  return nn::linear(block / "attention.output.dense", mixed, sizes.width);
}

// The patches that the configured size has, down and across.
Shape trained_grid(const Config& config) {
  const Shape image = read_extent(config, "image_size");
  const Shape patch = read_extent(config, "patch_size");
  return {image[0] / patch[0], image[1] / patch[1]};
}

Term trained_positions(const nn::Scope& embeddings, const Config& config) {
  const int64_t count = element_count(trained_grid(config)) + 1;
  return embeddings.parameter("position_embeddings", {1, count, config.size("hidden_size")});
}

Term embed(const nn::Scope& embeddings, const Term& pixels, const Config& config) {
  config.flag("qkv_bias");  // The tensors say the same.
  const Term patches = embed_patches(embeddings / "patch_embeddings.projection", pixels, config);
  const Term first = embeddings.parameter("cls_token", {1, 1, config.size("hidden_size")});
  return for_each_image(first, patches).concat(patches, 1);
}

void build_vit(ModelGraph& model) {
  const Config& config = model.config();
  const TransformerSizes sizes(config);
  const nn::Scope embeddings = model.root() / "embeddings";
  Term x = embed(embeddings, add_pixels(model, config), config) + trained_positions(embeddings, config);
  for (int64_t index = 0; index < sizes.layers; ++index) {
    const nn::Scope block = model.root() / "encoder.layer" / index;
    x = x + attend(block, nn::layer_norm(block / "layernorm_before", x, sizes.epsilon), sizes);
    const Term hidden =
        nn::linear(block / "intermediate.dense", nn::layer_norm(block / "layernorm_after", x, sizes.epsilon),
                   config.size("intermediate_size"));
    x = x + nn::linear(block / "output.dense", nn::activate(hidden, sizes.activation), sizes.width);
  }
  x = nn::layer_norm(model.root() / "layernorm", x, sizes.epsilon);

  const Term first = x.gather(x.integer(0), 1);
  const int64_t pooled_width =
      config.has("pooler_output_size") ? config.size("pooler_output_size") : sizes.width;
  const std::string& pooler_activation = config.string("pooler_act");
  model.weights().ignore("pooler.");
  if (wants_classifier(model, "classifier")) return add_classifier(model, "classifier", first);
  model.output("last_hidden_state", x);
  if (const nn::Scope pooler = model.root() / "pooler.dense"; pooler.has())
    model.output("pooler_output", nn::activate(nn::linear(pooler, first, pooled_width), pooler_activation));
}

// The trained grid of positions, stretched over this image's patches.
Term stretched_positions(const nn::Scope& embeddings, const Term& pixels, const Config& config) {
  const Term trained = trained_positions(embeddings, config);
  const Shape grid = trained_grid(config);
  const int64_t width = config.size("hidden_size");
  const Term wanted =
      pixels.op("Shape", {}, {{"start", 2}}) / pixels.integers(read_extent(config, "patch_size"));
  const Term planes =
      trained.slice(1, 1, INT64_MAX).reshape({1, grid[0], grid[1], width}).transpose({0, 3, 1, 2});
  const Term stretched = planes.op(
      "Resize", {nullptr, nullptr, pixels.integers({1, width}).concat(wanted, 0)}, {{"mode", "cubic"}});
  return trained.slice(1, 0, 1).concat(stretched.transpose({0, 2, 3, 1}).reshape({1, -1, width}), 1);
}

Term feed_forward(const nn::Scope& mlp, const Term& x, const Config& config, const TransformerSizes& sizes) {
  const auto plain =
      static_cast<int64_t>(static_cast<double>(sizes.width) * std::min(config.positive("mlp_ratio"), 1e3));
  if (!config.flag("use_swiglu_ffn"))
    return nn::linear(mlp / "fc2", nn::activate(nn::linear(mlp / "fc1", x, plain), sizes.activation),
                      sizes.width);
  const int64_t gated = round_up(plain * 2 / 3, 8);
  const std::vector<Term> halves = nn::linears(mlp / "weights_in", x, {gated, gated});
  return nn::linear(mlp / "weights_out", nn::activate(halves[0], "silu") * halves[1], sizes.width);
}

void build_dinov2(ModelGraph& model) {
  const Config& config = model.config();
  const TransformerSizes sizes(config);
  const nn::Scope embeddings = model.root() / "embeddings";
  const Term pixels = add_pixels(model, config, true);
  Term x = embed(embeddings, pixels, config) + stretched_positions(embeddings, pixels, config);
  for (int64_t index = 0; index < sizes.layers; ++index) {
    const nn::Scope block = model.root() / "encoder.layer" / index;
    const auto scaled = [&](const char* name, const Term& y) {
      return y * (block / name).parameter("lambda1", {sizes.width});
    };
    x = x + scaled("layer_scale1", attend(block, nn::layer_norm(block / "norm1", x, sizes.epsilon), sizes));
    x = x +
        scaled("layer_scale2",
               feed_forward(block / "mlp", nn::layer_norm(block / "norm2", x, sizes.epsilon), config, sizes));
  }
  x = nn::layer_norm(model.root() / "layernorm", x, sizes.epsilon);

  const Term first = x.gather(x.integer(0), 1);
  if (wants_classifier(model, "classifier")) {
    const Term mean = x.slice(1, 1, INT64_MAX).reduce("ReduceMean", {1}).gather(x.integer(0), 1);
    return add_classifier(model, "classifier", first.concat(mean, 1));
  }
  model.output("last_hidden_state", x);
  model.output("pooler_output", first);
}

}  // namespace

Families families() {
  return {{.model_type = "vit",
           .architecture = "vit",
           .defaults =
               R"({"hidden_size":768,"num_hidden_layers":12,"num_attention_heads":12,"intermediate_size":3072,
               "hidden_act":"gelu","layer_norm_eps":1e-12,"image_size":224,"patch_size":16,"num_channels":3,
               "pooler_act":"tanh"})",
           .names = {.wrappers = {"vit."}, .ignored = {"embeddings.mask_token"}},
           .whole = build_vit},
          {.model_type = "dinov2",
           .architecture = "dinov2",
           .defaults = R"({"hidden_size":768,"num_hidden_layers":12,"num_attention_heads":12,"mlp_ratio":4,
               "hidden_act":"gelu","layer_norm_eps":1e-6,"image_size":224,"patch_size":14,"num_channels":3})",
           .names = {.wrappers = {"dinov2."}, .ignored = {"embeddings.mask_token"}},
           .whole = build_dinov2}};
}

}  // namespace doppio::models::vit
