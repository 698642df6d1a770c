// The encoder that SmolVLM and Gemma 3 share.
#include "models/projectors/kinds.h"
#include "nn/attention.h"
#include "nn/linear.h"
#include "nn/norm.h"

namespace doppio::models {

std::vector<Renaming> siglip_layer_names() {
  return {{"layer_norm1", "ln1"},         {"layer_norm2", "ln2"},         {"self_attn.q_proj", "attn_q"},
          {"self_attn.k_proj", "attn_k"}, {"self_attn.v_proj", "attn_v"}, {"self_attn.out_proj", "attn_out"},
          {"mlp.fc1", "ffn_up"},          {"mlp.fc2", "ffn_down"}};
}

void convert_siglip(const ProjectorFolder& folder) {
  ProjectorSettings& settings = folder.settings;
  settings.layers = folder.vision.size("num_hidden_layers", Config::kMostLayers);
  settings.heads = folder.vision.size("num_attention_heads");
  settings.side = folder.vision.size("image_size");
  settings.epsilon = static_cast<float>(folder.vision.positive("layer_norm_eps"));
  settings.activation = folder.vision.string("hidden_act");
  folder.vision.ignore({"num_channels", "vision_use_head"});
}

Term encode_siglip(const ProjectorGraph& model) {
  const ProjectorSettings& settings = model.settings;
  const int64_t side = settings.side / settings.patch;
  const Term ids =
      (model.places * model.places.integers({side, 1})).reduce("ReduceSum", {1}).reshape({1, -1});
  Term x = model.embed_patches(model.patches, model.patch_weight()) +
           nn::embedding(model.root / "v.position_embd", ids, {side * side, settings.width});
  for (int64_t index = 0; index < settings.layers; ++index) {
    const nn::Scope block = model.block(index);
    const auto project = [&](const char* name, const Term& y) {
      return nn::linear(block / name, y, settings.width);
    };
    const Term normal = nn::layer_norm(block / "ln1", x, settings.epsilon);
    const nn::Heads heads = {project("attn_q", normal), project("attn_k", normal), project("attn_v", normal)};
    x = x + project("attn_out", nn::attention(heads, settings.heads));

    // The first projector files have these two names the wrong way round.
    nn::Scope up = block / "ffn_up";
    nn::Scope down = block / "ffn_down";
    if (model.rows_of(down) != settings.width) std::swap(up, down);
    x = x + model.feed_forward(up, down, nn::layer_norm(block / "ln2", x, settings.epsilon));
  }
  return nn::layer_norm(model.root / "v.post_ln", x, settings.epsilon);
}

}  // namespace doppio::models
