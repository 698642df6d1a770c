// LFM2, dense or with experts. Most of its layers have a short convolution in place of attention.
#include "models/decoder_graph.h"
#include "models/folder/conversion.h"

namespace doppio::models::lfm2 {
namespace {

Term attend(const Block& block, const Term& x, const nn::Rotation& rotate) {
  auto [queries, keys, values] = block.project(x);
  queries = rotate(block.head_norm("attn_q_norm", queries));
  keys = rotate(block.head_norm("attn_k_norm", keys));
  return block.output(block.attend({queries, keys, values}, {}));
}

Head build(DecoderGraph& model) {
  const nn::Rotation rotate = model.rotation();
  const nn::Mixture mixture = model.mixture({.is_sigmoid = true});
  const int64_t taps = model.settings().size("shortconv.l_cache");
  Term x = model.embed_tokens();
  for (const Block& block : model.blocks()) {
    Term hidden = block.rms_norm("attn_norm", x);
    x = x + (block.has("shortconv.conv")
                 ? nn::gated_convolution(model.step(), block.scope() / "shortconv", hidden, taps)
                 : attend(block, hidden, rotate));
    hidden = block.rms_norm("ffn_norm", x);
    x = block.has_experts() ? block.experts(hidden, mixture, x) : x + block.down(block.gate(hidden, "silu"));
  }
  return {model.rms_norm("token_embd_norm", x)};
}

int64_t feed_forward_width(const Config& config) {
  const int64_t given = config.size(config.has("block_ff_dim") ? "block_ff_dim" : "intermediate_size");
  config.ignore({"block_multiple_of", "block_ffn_dim_multiplier"});  // Where the width is not adjusted.
  if (!config.expects("block_auto_adjust_ff_dim") || !config.flag("block_auto_adjust_ff_dim")) return given;
  const int64_t shrunk = 2 * given / 3;
  if (!config.has("block_ffn_dim_multiplier")) return shrunk;
  const double multiplier = std::min(config.positive("block_ffn_dim_multiplier"), 1e3);
  return round_up(static_cast<int64_t>(multiplier * static_cast<double>(shrunk)),
                  config.size("block_multiple_of"));
}

void convert(Conversion& conversion) {
  const Config& config = conversion.config();
  conversion.convert_decoder_sizes("norm_eps");
  conversion.set_integer("feed_forward_length", feed_forward_width(config));
  conversion.set_integer("shortconv.l_cache", config.size("conv_L_cache"));
  conversion.list_key_heads();
  if (config.has("tie_embedding")) conversion.tie_embeddings(config.flag("tie_embedding"));
  if (config.flag("conv_bias")) conversion.allow_biases("blk.*.shortconv.*.bias");
  convert_rotary(conversion);
  if (!config.expects("num_experts")) return;

  conversion.convert_experts("num_experts");
  conversion.convert_sigmoid_routing();
  conversion.set_integer("leading_dense_block_count", config.integer("num_dense_layers"));
  config.flag("use_expert_bias");  // The tensors say the same.
}

}  // namespace

Families families() {
  Family dense = {.model_type = "lfm2",
                  .architecture = "lfm2",
                  .defaults = R"({"max_position_embeddings":128000,"num_key_value_heads":8,"norm_eps":1e-5,
          "rope_theta":1000000,"tie_word_embeddings":true,"conv_L_cache":3,"intermediate_size":12288,
          "block_multiple_of":256,"block_ffn_dim_multiplier":1,"block_auto_adjust_ff_dim":true})",
                  .names = Names::of_decoders(),
                  .convert = convert,
                  .decoder = build};
  dense.names.model.emplace_back("embedding_norm", "token_embd_norm");
  dense.names.add({{"operator_norm", "attn_norm"},
                   {"ffn_norm", "ffn_norm"},
                   {"self_attn.q_layernorm", "attn_q_norm"},
                   {"self_attn.k_layernorm", "attn_k_norm"},
                   {"self_attn.out_proj", "attn_output"},
                   {"conv.conv", "shortconv.conv"},
                   {"conv.in_proj", "shortconv.in_proj"},
                   {"conv.out_proj", "shortconv.out_proj"},
                   {"feed_forward.w1", "ffn_gate"},
                   {"feed_forward.w2", "ffn_down"},
                   {"feed_forward.w3", "ffn_up"}});

  Family sparse = dense;
  sparse.model_type = "lfm2_moe";
  sparse.architecture = "lfm2moe";
  sparse.defaults = R"({"max_position_embeddings":128000,"num_key_value_heads":8,"norm_eps":1e-5,
      "rope_theta":1000000,"tie_word_embeddings":true,"conv_L_cache":3,"intermediate_size":7168,
      "moe_intermediate_size":1792,"num_dense_layers":2,"num_experts":32,"num_experts_per_tok":4,
      "routed_scaling_factor":1,"norm_topk_prob":true})";
  sparse.names.add({{"feed_forward.gate", "ffn_gate_inp"},
                    {"feed_forward.expert_bias", "exp_probs_b.bias"},
                    {"feed_forward.experts.*.w1", "ffn_gate_exps"},
                    {"feed_forward.experts.*.w2", "ffn_down_exps"},
                    {"feed_forward.experts.*.w3", "ffn_up_exps"}});
  return {dense, sparse};
}

}  // namespace doppio::models::lfm2
