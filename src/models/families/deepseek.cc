// DeepSeek-V3 and GLM-4.7-Flash: latent attention, and experts with sigmoid routing.
#include <cmath>

#include "models/decoder_graph.h"
#include "models/folder/conversion.h"
#include "models/folder/rearrangement.h"
#include "models/gguf/dialect.h"
#include "nn/latent_attention.h"

namespace doppio::models::deepseek {
namespace {

nn::LatentAttention read_attention(const Settings& settings) {
  nn::LatentAttention sizes = {.heads = settings.size("attention.head_count"),
                               .query_rank = settings.count("attention.q_lora_rank"),
                               .rank = settings.size("attention.kv_lora_rank"),
                               .rotated = settings.size("rope.dimension_count"),
                               .key_depth = settings.size("attention.key_length_mla"),
                               .value_depth = settings.size("attention.value_length_mla")};
  if (sizes.key_depth <= sizes.rotated)
    fail(Fault::kInvalidFile, "a key must be deeper than its rotated part");
  const float multiplier = settings.real("rope.scaling.yarn_log_multiplier", 0);
  const float amplitude = 1 + multiplier * std::log(std::max(settings.real("rope.scaling.factor", 1), 1.0F));
  sizes.scale = amplitude * amplitude / std::sqrt(static_cast<float>(sizes.key_depth));
  return sizes;
}

Head build(DecoderGraph& model) {
  const nn::LatentAttention sizes = read_attention(model.settings());
  if (model.dimensions().head_depth != sizes.rank + sizes.rotated)
    fail(Fault::kInvalidFile, "attention.key_length must be the rank and the rotated part together");
  const nn::Rotation rotate =
      model.rotation({.is_interleaved = model.settings().flag("rope.interleaved", true)});
  const std::vector<Block> blocks = model.blocks();
  // Not every file names its routing, but only the sigmoid has a bias.
  const bool has_bias = (blocks.back().scope() / "exp_probs_b").has("bias");
  const nn::Mixture mixture = model.mixture({.is_sigmoid = has_bias, .normalizes = false});
  if (!mixture.routing.is_sigmoid && mixture.routing.used_groups < mixture.routing.groups)
    fail(Fault::kUnsupported, "DeepSeek-V2's routing by groups is not supported");

  return model.stack([=, &model](const Block& block, Term x) {
    x = x + block.output(nn::latent_attention(model.step(), block.scope(), block.rms_norm("attn_norm", x),
                                              sizes, rotate));
    const Term hidden = block.rms_norm("ffn_norm", x);
    if (block.has("ffn_up_shexp")) x = x + block.shared_expert(hidden, "silu");
    return block.has_experts() ? block.experts(hidden, mixture, x)
                               : x + block.down(block.gate(hidden, "silu"));
  });
}

void convert(Conversion& conversion) {
  constexpr int64_t kLargest = 1 << 12;
  const Config& config = conversion.config();
  conversion.expect_activation("hidden_act", "silu");
  for (const char* key : {"scoring_func", "topk_method", "moe_layer_freq"}) config.expect_default(key);
  config.ignore({"head_dim", "qk_head_dim", "num_key_value_heads", "ep_size", "seq_aux", "aux_loss_alpha",
                 "mlp_layer_types"});
  conversion.set_sizes(conversion.usual_sizes());
  conversion.set_real("attention.layer_norm_rms_epsilon", config.positive("rms_norm_eps"));

  const int64_t rank = config.size("kv_lora_rank", kLargest);
  const int64_t rotated = config.size("qk_rope_head_dim", kLargest);
  if (config.has("q_lora_rank")) conversion.set_integer("attention.q_lora_rank", config.size("q_lora_rank"));
  conversion.set_integer("attention.head_count_kv", 1);
  conversion.set_integer("attention.kv_lora_rank", rank);
  conversion.set_integer("attention.key_length", rank + rotated);
  conversion.set_integer("attention.value_length", rank);
  conversion.set_integer("attention.key_length_mla", config.size("qk_nope_head_dim", kLargest) + rotated);
  conversion.set_integer("attention.value_length_mla", config.size("v_head_dim", kLargest));
  if (!config.flag("rope_interleave")) conversion.set_flag("rope.interleaved", false);
  conversion.set_head_size(rotated);
  convert_rotary(conversion, {.scales_scores = true});

  conversion.convert_experts("n_routed_experts");
  conversion.convert_sigmoid_routing();
  conversion.convert_dense_and_shared();
}

// GGUF has each head's part of kv_b_proj apart, and its keys' part transposed, for the queries to pass
// through.
void split_expansions(std::map<std::string, PendingTensor>& tensors, const Settings& settings) {
  const nn::LatentAttention sizes = read_attention(settings);
  const int64_t plain = sizes.key_depth - sizes.rotated;
  const int64_t stride = plain + sizes.value_depth;
  for (int64_t layer = 0; layer < std::min(settings.size("block_count"), std::ssize(tensors)); ++layer) {
    const auto both = tensors.extract(text("blk.{}.attn_kv_b.weight", layer));
    if (!both) continue;
    if (both.mapped().shape != Shape{sizes.heads * stride, sizes.rank})
      fail(Fault::kInvalidFile, "layer {}'s kv_b_proj does not have the model's sizes", layer);
    tensors.try_emplace(
        text("blk.{}.attn_k_b.weight", layer),
        transposed(select_stack(both.mapped(), sizes.heads, runs(0, sizes.heads, stride, plain))));
    tensors.try_emplace(
        text("blk.{}.attn_v_b.weight", layer),
        select_stack(both.mapped(), sizes.heads, runs(plain, sizes.heads, stride, sizes.value_depth)));
  }
}

void rearrange(CheckpointIndex& index) { split_expansions(index.tensors, Settings(index.header)); }

// Early files have the sizes and the matrix of attention that is not compressed.
void translate(const Dialect& file) {
  const Settings settings(file.metadata);
  if (!file.has("attention.key_length_mla")) {
    const int64_t rank = settings.size("attention.kv_lora_rank");
    file.rename("attention.key_length", "attention.key_length_mla");
    file.rename("attention.value_length", "attention.value_length_mla");
    file.metadata.set_integer(file.full("attention.key_length"),
                              rank + settings.size("rope.dimension_count"));
    file.metadata.set_integer(file.full("attention.value_length"), rank);
    file.metadata.set_integer(file.full("attention.head_count_kv"), 1);
  }
  if (settings.real("rope.scaling.yarn_log_multiplier", 0) != 0)
    file.assume("rope.scaling.yarn_amplitude", 1);
  split_expansions(file.tensors, settings);
}

}  // namespace

Families families() {
  Family v3 = {.model_type = "deepseek_v3",
               .architecture = "deepseek2",
               .defaults = R"({"max_position_embeddings":4096,"rms_norm_eps":1e-6,"attention_bias":false,
          "kv_lora_rank":512,"q_lora_rank":1536,"qk_rope_head_dim":64,"qk_nope_head_dim":128,"v_head_dim":128,
          "rope_interleave":true,"moe_intermediate_size":2048,"num_experts_per_tok":8,"n_routed_experts":256,
          "n_shared_experts":1,"routed_scaling_factor":2.5,"n_group":8,"topk_group":4,"first_k_dense_replace":3,
          "norm_topk_prob":true,"num_nextn_predict_layers":1,"scoring_func":"sigmoid","topk_method":"noaux_tc",
          "moe_layer_freq":1})",
               .names = Names::of_shared_mixtures(),
               .convert = convert,
               .rearrange = rearrange,
               .translate = translate,
               .decoder = build};
  v3.names.add({{"self_attn.q_a_proj", "attn_q_a"},
                {"self_attn.q_a_layernorm", "attn_q_a_norm"},
                {"self_attn.q_b_proj", "attn_q_b"},
                {"self_attn.kv_a_proj_with_mqa", "attn_kv_a_mqa"},
                {"self_attn.kv_a_layernorm", "attn_kv_a_norm"},
                {"self_attn.kv_b_proj", "attn_kv_b"}});
  Family glm = v3;
  glm.model_type = "glm4_moe_lite";
  glm.defaults = R"({"max_position_embeddings":202752,"rms_norm_eps":1e-5,"attention_bias":false,
      "kv_lora_rank":512,"q_lora_rank":768,"qk_rope_head_dim":64,"qk_nope_head_dim":192,"v_head_dim":256,
      "rope_interleave":true,"moe_intermediate_size":1536,"num_experts_per_tok":4,"n_routed_experts":64,
      "n_shared_experts":1,"routed_scaling_factor":1.8,"n_group":1,"topk_group":1,"first_k_dense_replace":1,
      "norm_topk_prob":true,"num_nextn_predict_layers":1,"scoring_func":"sigmoid","topk_method":"noaux_tc",
      "moe_layer_freq":1})";
  return {v3, glm};
}

}  // namespace doppio::models::deepseek
