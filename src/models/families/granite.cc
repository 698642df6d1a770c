// Granite, dense or with experts. It is Llama with four multipliers.
#include "models/decoder_graph.h"
#include "models/folder/conversion.h"

namespace doppio::models::granite {
namespace {

Head build(DecoderGraph& model) {
  const Settings& settings = model.settings();
  const nn::Rotation rotate = model.rotation({.is_interleaved = true});
  const float residual_scale = settings.real("residual_scale", 1);
  const float logit_divisor = settings.real("logit_scale", 1);
  nn::Mixture mixture = model.mixture({});
  mixture.routing.scale *= residual_scale;

  Term x = model.embed_tokens(settings.real("embedding_scale", 1));
  for (const Block& block : model.blocks()) {
    const auto [queries, keys, values] = block.project(block.rms_norm("attn_norm", x));
    x = x + block.output(block.attend({rotate(queries), rotate(keys), values}, {})) * residual_scale;
    const Term hidden = block.rms_norm("ffn_norm", x);
    x = mixture.routing.count > 0 ? block.experts(hidden, mixture, x)
                                  : x + block.down(block.gate(hidden, "silu")) * residual_scale;
  }
  return {.rows = model.rms_norm("output_norm", x), .scale = 1 / logit_divisor};
}

void convert(Conversion& conversion) {
  const Config& config = conversion.config();
  conversion.expect_activation("hidden_act", "silu");
  conversion.convert_decoder_sizes();
  conversion.set_real("attention.scale", config.positive("attention_multiplier"));
  conversion.set_real("embedding_scale", config.positive("embedding_multiplier"));
  conversion.set_real("residual_scale", config.positive("residual_multiplier"));
  conversion.set_real("logit_scale", config.positive("logits_scaling"));
  if (config.expects("num_local_experts")) conversion.convert_experts("num_local_experts");
  convert_rotary(conversion, {.has_llama3_scaling = true});
}

}  // namespace

Families families() {
  const Family dense = {
      .model_type = "granite",
      .architecture = "granite",
      .defaults = R"({"max_position_embeddings":2048,"attention_bias":false,"mlp_bias":false,
          "attention_multiplier":1,"embedding_multiplier":1,"residual_multiplier":1,"logits_scaling":1})",
      .names = Names::of_decoders(),
      .storage = {.has_interleaved_heads = true},
      .convert = convert,
      .decoder = build};
  Family sparse = dense;
  sparse.model_type = sparse.architecture = "granitemoe";
  sparse.defaults = R"({"max_position_embeddings":2048,"attention_bias":false,"attention_multiplier":1,
      "embedding_multiplier":1,"residual_multiplier":1,"logits_scaling":1,"num_local_experts":8,
      "num_experts_per_tok":2})";
  sparse.names.add({{"block_sparse_moe.router.layer", "ffn_gate_inp"},
                    {"block_sparse_moe.input_linear", "ffn_gate_up_exps"},
                    {"block_sparse_moe.output_linear", "ffn_down_exps"}});
  return {dense, sparse};
}

}  // namespace doppio::models::granite
