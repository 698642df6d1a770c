// Gemma 3. An image is stretched to one square.
#include <cmath>

#include "models/folder/tensors.h"
#include "models/projectors/kinds.h"
#include "nn/norm.h"

namespace doppio::models {
namespace gemma3_images {
namespace {

ImageLayout lay_out(const ProjectorSettings& settings, ImageSize) {
  return whole_image({settings.side, settings.side}, "\n\n<start_of_image><end_of_image>\n\n");
}

Term encode(const ProjectorGraph& model) {
  const Term pooled = model.average_patches(encode_siglip(model));
  const Term weight =
      model.root.parameter("mm.input_projection.weight", {model.settings.width, model.output_width});
  return nn::rms_norm(model.root / "mm.soft_emb_norm", pooled, model.settings.epsilon).op("MatMul", {weight});
}

void convert(const ProjectorFolder& folder) {
  convert_siglip(folder);
  ProjectorSettings& settings = folder.settings;
  const int64_t tokens = Config(folder.root, R"({"mm_tokens_per_image":256})").size("mm_tokens_per_image");
  settings.merge = settings.side / settings.patch / static_cast<int64_t>(std::sqrt(tokens));
  const Json& size = folder.processor["size"];
  if (size.integer("height") != settings.side || size.integer("width") != settings.side)
    folder.processor.refuse("size");

  const PendingTensor& gains = folder.tensor("mm.soft_emb_norm.weight");
  std::vector<float> numbers = gains.read().to_float32().to_floats();
  for (float& number : numbers) number += 1;
  folder.tensors["mm.soft_emb_norm.weight"].read = [whole = encode_floats(numbers, gains.shape)] {
    return whole;
  };
}

}  // namespace
}  // namespace gemma3_images

ProjectorKind gemma3_projector() {
  return {.type = "gemma3",
          .architectures = {"gemma3"},
          .model_types = {"gemma3"},
          .placeholder = "<start_of_image>",
          .filler = "<image_soft_token>",
          .usual = {.merge = 4, .resampling = Resampling::kBilinear},
          .vision_defaults = R"({"hidden_size":768,"num_hidden_layers":12,"num_attention_heads":12,
              "image_size":224,"patch_size":16,"hidden_act":"gelu_pytorch_tanh","layer_norm_eps":1e-6})",
          .processor_defaults = R"({"size":{"height":224,"width":224},"do_normalize":true})",
          // transformers 5 has no "vision_model".
          .names = {{"vision_tower.vision_model.embeddings.patch_embedding", "v.patch_embd"},
                    {"vision_tower.vision_model.embeddings.position_embedding", "v.position_embd"},
                    {"vision_tower.vision_model.post_layernorm", "v.post_ln"},
                    {"vision_tower.embeddings.patch_embedding", "v.patch_embd"},
                    {"vision_tower.embeddings.position_embedding", "v.position_embd"},
                    {"vision_tower.post_layernorm", "v.post_ln"},
                    {"multi_modal_projector.mm_input_projection_weight", "mm.input_projection.weight"},
                    {"multi_modal_projector.mm_soft_emb_norm", "mm.soft_emb_norm"}},
          .stacks = {"vision_tower.vision_model.encoder.layers.", "vision_tower.encoder.layers."},
          .layer = siglip_layer_names(),
          .convert = gemma3_images::convert,
          .lay_out = gemma3_images::lay_out,
          .encode = gemma3_images::encode};
}

}  // namespace doppio::models
