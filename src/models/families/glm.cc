// GLM-4, dense or with experts.
#include "models/decoder_graph.h"
#include "models/folder/conversion.h"

namespace doppio::models::glm {
namespace {

Head build_dense(DecoderGraph& model) {
  const nn::Rotation rotate = model.rotation({.is_interleaved = true});
  Term x = model.embed_tokens();
  for (const Block& block : model.blocks()) {
    const auto [queries, keys, values] = block.project(block.rms_norm("attn_norm", x));
    x = x + block.rms_norm("post_attention_norm",
                           block.output(block.attend({rotate(queries), rotate(keys), values}, {})));
    x = x + block.rms_norm("post_ffw_norm", block.down(block.gate(block.rms_norm("ffn_norm", x), "silu")));
  }
  return {model.rms_norm("output_norm", x)};
}

Head build_sparse(DecoderGraph& model) {
  const nn::Rotation rotate = model.rotation();
  const nn::Mixture mixture = model.mixture({.is_sigmoid = true, .normalizes = false});
  return model.stack([=](const Block& block, Term x) {
    auto [queries, keys, values] = block.project(block.rms_norm("attn_norm", x));
    if (block.has("attn_q_norm")) {
      queries = block.head_norm("attn_q_norm", queries);
      keys = block.head_norm("attn_k_norm", keys);
    }
    x = x + block.output(block.attend({rotate(queries), rotate(keys), values}, {}));

    const Term hidden = block.rms_norm("post_attention_norm", x);
    if (block.has("ffn_up_shexp")) x = x + block.shared_expert(hidden, "silu");
    return block.has_experts() ? block.experts(hidden, mixture, x)
                               : x + block.down(block.gate(hidden, "silu"));
  });
}

void convert_dense(Conversion& conversion) {
  conversion.expect_activation("hidden_act", "silu");
  conversion.convert_decoder_sizes();
  convert_rotary(conversion, {.may_be_partial = true});
}

void convert_sparse(Conversion& conversion) {
  const Config& config = conversion.config();
  convert_dense(conversion);
  conversion.convert_experts("n_routed_experts");
  conversion.convert_sigmoid_routing();
  conversion.convert_dense_and_shared();
  config.flag("use_qk_norm");  // The tensors say the same.
}

}  // namespace

Families families() {
  Family dense = {.model_type = "glm4",
                  .architecture = "glm4",
                  .defaults = R"({"max_position_embeddings":131072,"num_key_value_heads":2,"head_dim":128,
          "rms_norm_eps":1.5625e-7,"attention_bias":true,"partial_rotary_factor":0.5})",
                  .names = Names::of_decoders(),
                  .convert = convert_dense,
                  .decoder = build_dense};
  dense.names.add(
      {{"post_self_attn_layernorm", "post_attention_norm"}, {"post_mlp_layernorm", "post_ffw_norm"}});

  Family sparse = {
      .model_type = "glm4_moe",
      .architecture = "glm4moe",
      .defaults = R"({"max_position_embeddings":131072,"num_key_value_heads":8,"rms_norm_eps":1e-5,
          "attention_bias":false,"partial_rotary_factor":0.5,"moe_intermediate_size":1408,"num_experts_per_tok":8,
          "n_routed_experts":128,"n_shared_experts":1,"routed_scaling_factor":1,"n_group":1,"topk_group":1,
          "first_k_dense_replace":1,"norm_topk_prob":true,"num_nextn_predict_layers":1})",
      .names = Names::of_shared_mixtures(),
      .convert = convert_sparse,
      .decoder = build_sparse};
  sparse.names.add({{"post_attention_layernorm", "post_attention_norm"}});
  return {dense, sparse};
}

}  // namespace doppio::models::glm
