// CLIP and SigLIP: a tower for text and one for images, whose vectors can be compared.
#include "models/vision_transformer.h"
#include "nn/activation.h"
#include "nn/attention.h"
#include "nn/linear.h"
#include "nn/norm.h"

namespace doppio::models::clip {
namespace {

// Old files have a second member for each tower, which wins.
const Config& tower_config(ModelGraph& model, const char* tower, const char* defaults) {
  const Json& root = model.config().given();
  const std::string old_key = text("{}_config_dict", tower);
  return model.config((root.has(old_key) ? old_key : text("{}_config", tower)).c_str(), defaults);
}

Term feed_forward(const nn::Scope& mlp, const Term& x, const Config& config, const TransformerSizes& sizes) {
  const Term hidden = nn::linear(mlp / "fc1", x, config.size("intermediate_size"));
  return nn::linear(mlp / "fc2", nn::activate(hidden, sizes.activation), sizes.width);
}

Term encode(const nn::Scope& tower, Term x, Value* bias, const Config& config) {
  const TransformerSizes sizes(config);
  for (int64_t index = 0; index < sizes.layers; ++index) {
    const nn::Scope block = tower / "encoder.layers" / index;
    const Term normal = nn::layer_norm(block / "layer_norm1", x, sizes.epsilon);
    const auto project = [&](const char* name, const Term& y) {
      return nn::linear(block / "self_attn" / name, y, sizes.width);
    };
    x = x + project("out_proj", nn::attention({project("q_proj", normal), project("k_proj", normal),
                                               project("v_proj", normal)},
                                              sizes.heads, bias));
    x = x +
        feed_forward(block / "mlp", nn::layer_norm(block / "layer_norm2", x, sizes.epsilon), config, sizes);
  }
  return x;
}

Term norm(const nn::Scope& module, const Term& x, const Config& config) {
  return nn::layer_norm(module, x, TransformerSizes(config).epsilon);
}

Term with_positions(const nn::Scope& tower, const Term& x, int64_t count) {
  return x + nn::embedding(tower / "embeddings.position_embedding", nn::positions_of(x),
                           {count, x->dim(2).value()});
}

Term embed_text(const nn::Scope& tower, const Term& ids, const Config& config) {
  const Shape table = {config.size("vocab_size"), config.size("hidden_size")};
  return with_positions(tower, nn::embedding(tower / "embeddings.token_embedding", ids, table),
                        config.size("max_position_embeddings"));
}

Term clip_text(ModelGraph& model) {
  const Config& config =
      tower_config(model, "text", R"({"vocab_size":49408,"hidden_size":512,"intermediate_size":2048,
      "num_hidden_layers":12,"num_attention_heads":8,"max_position_embeddings":77,"hidden_act":"quick_gelu",
      "layer_norm_eps":1e-5,"eos_token_id":49407})");
  const nn::Scope tower = model.root() / "text_model";
  const Term ids = model.input("input_ids", DType::kInt64, {"text_batch_size", "sequence_length"});
  const Term mask = model.input("attention_mask", DType::kInt64, {"text_batch_size", "sequence_length"});
  const Term x =
      encode(tower, embed_text(tower, ids, config), nn::padding_bias(mask) + nn::causal_bias(ids), config);

  // The first models' files have 2 for the end token's id, which is really the largest.
  const int64_t end = config.integer("eos_token_id");
  const Term marks = end == 2 ? ids : ids.op("Equal", {ids.integer(end)}).cast(DType::kInt64);
  const Term last = x.op("GatherND", {marks.op("ArgMax", {}, {{"axis", 1}})}, {{"batch_dims", 1}});
  return nn::linear(model.root() / "text_projection", norm(tower / "final_layer_norm", last, config),
                    model.config().size("projection_dim"));
}

Term clip_image(ModelGraph& model) {
  const Config& config =
      tower_config(model, "vision", R"({"hidden_size":768,"intermediate_size":3072,"num_hidden_layers":12,
      "num_attention_heads":12,"num_channels":3,"image_size":224,"patch_size":32,"hidden_act":"quick_gelu",
      "layer_norm_eps":1e-5})");
  const nn::Scope tower = model.root() / "vision_model";
  Term x = embed_patches(tower / "embeddings.patch_embedding", add_pixels(model, config), config);
  x = for_each_image((tower / "embeddings").parameter("class_embedding", {config.size("hidden_size")}), x)
          .concat(x, 1);
  x = with_positions(tower, x, model.weights().rows_of("vision_model.embeddings.position_embedding.weight"));
  x = encode(tower, norm(tower / "pre_layrnorm", x, config), nullptr, config);
  return nn::linear(model.root() / "visual_projection",
                    norm(tower / "post_layernorm", x.gather(x.integer(0), 1), config),
                    model.config().size("projection_dim"));
}

// It was trained on texts that are padded to the whole length, with no mask.
Term siglip_text(ModelGraph& model) {
  const Config& config =
      tower_config(model, "text", R"({"vocab_size":32000,"hidden_size":768,"intermediate_size":3072,
      "num_hidden_layers":12,"num_attention_heads":12,"max_position_embeddings":64,"hidden_act":"gelu_pytorch_tanh",
      "layer_norm_eps":1e-6})");
  const nn::Scope tower = model.root() / "text_model";
  const Term ids =
      model.input("input_ids", DType::kInt64, {"text_batch_size", config.size("max_position_embeddings")});
  const Term last = encode(tower, embed_text(tower, ids, config), nullptr, config).gather(ids.integer(-1), 1);
  return nn::linear(tower / "head", norm(tower / "final_layer_norm", last, config),
                    config.size(config.has("projection_size") ? "projection_size" : "hidden_size"));
}

// One learnt query attends to the patches.
Term pool_by_attention(const nn::Scope& head, const Term& x, const Config& config) {
  const TransformerSizes sizes(config);
  const Term weights = (head / "attention").parameter("in_proj_weight", {3 * sizes.width, sizes.width});
  const Term biases = (head / "attention").parameter("in_proj_bias", {3 * sizes.width});
  const auto project = [&](int64_t part, const Term& y) {
    const auto third = [&](const Term& all) {
      return all.slice(0, part * sizes.width, (part + 1) * sizes.width);
    };
    return nn::project(y, third(weights), third(biases));
  };
  const Term query = for_each_image(head.parameter("probe", {1, 1, sizes.width}), x);
  const Term mixed = nn::attention({project(0, query), project(1, x), project(2, x)}, sizes.heads);
  const Term pooled = nn::linear(head / "attention.out_proj", mixed.gather(x.integer(0), 1), sizes.width);
  return pooled + feed_forward(head / "mlp", norm(head / "layernorm", pooled, config), config, sizes);
}

Term siglip_image(ModelGraph& model) {
  const Config& config =
      tower_config(model, "vision", R"({"hidden_size":768,"intermediate_size":3072,"num_hidden_layers":12,
      "num_attention_heads":12,"num_channels":3,"image_size":224,"patch_size":16,"hidden_act":"gelu_pytorch_tanh",
      "layer_norm_eps":1e-6,"vision_use_head":true})");
  config.expect_default("vision_use_head");
  const nn::Scope tower = model.root() / "vision_model";
  Term x = embed_patches(tower / "embeddings.patch_embedding", add_pixels(model, config), config);
  x = with_positions(tower, x, model.weights().rows_of("vision_model.embeddings.position_embedding.weight"));
  x = norm(tower / "post_layernorm", encode(tower, x, nullptr, config), config);
  return pool_by_attention(tower / "head", x, config);
}

Term unit(const Term& rows) { return rows / rows.reduce("ReduceL2", {1}); }

template <Term (*kText)(ModelGraph&), Term (*kImage)(ModelGraph&)>
void build(ModelGraph& model) {
  if (model.part() == Part::kHiddenStates || model.part() == Part::kImageFeatures) {
    const bool is_text = model.part() == Part::kHiddenStates;
    for (const char* unused : {"logit_", is_text ? "vis" : "text_"}) model.weights().ignore(unused);
    return model.output(is_text ? "text_embeds" : "image_embeds", is_text ? kText(model) : kImage(model));
  }

  const Term texts = unit(kText(model));
  const Term images = unit(kImage(model));
  Term logits =
      images.op("MatMul", {texts.transpose({1, 0})}) * model.root().parameter("logit_scale", {1}).op("Exp");
  if (model.root().has("logit_bias")) logits = logits + model.root().parameter("logit_bias", {1});
  model.output("logits_per_image", logits);
  model.output("text_embeds", texts);
  model.output("image_embeds", images);
}

}  // namespace

Families families() {
  const Names names = {.ignored = {"*.position_ids"}};
  return {{.model_type = "clip",
           .architecture = "clip",
           .defaults = R"({"projection_dim":512})",
           .names = names,
           .whole = build<clip_text, clip_image>},
          {.model_type = "siglip",
           .architecture = "siglip",
           .names = names,
           .usage = {.pads_to_context = true, .has_independent_scores = true},
           .whole = build<siglip_text, siglip_image>}};
}

}  // namespace doppio::models::clip
