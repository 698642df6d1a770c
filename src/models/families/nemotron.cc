// Nemotron-H and Nemotron 3. A layer is one of Mamba-2, attention with no rotation, a feed-forward network or
// a mixture of experts.
#include "models/decoder_graph.h"
#include "models/folder/conversion.h"
#include "models/folder/rearrangement.h"
#include "models/gguf/dialect.h"
#include "nn/activation.h"
#include "nn/linear.h"

namespace doppio::models::nemotron {
namespace {

constexpr const char* kActivation = "relu2";

// The experts may work in a narrower space than the router's.
Term add_experts(DecoderGraph& model, const Block& block, const nn::Mixture& mixture, const Term& x,
                 const Term& hidden) {
  const Term shared = x + block.shared_expert(hidden, kActivation);
  if (!block.has("ffn_latent_down")) return block.experts(hidden, mixture, shared);
  const Term latent =
      nn::linear(block.scope() / "ffn_latent_down", hidden, model.settings().size("moe_latent_size"));
  const Term mixed = nn::experts(block.scope(), mixture, latent, hidden, nullptr);
  return shared + nn::linear(block.scope() / "ffn_latent_up", mixed, model.dimensions().width);
}

Head build(DecoderGraph& model) {
  const nn::Recurrent recurrent = model.recurrent({});
  const nn::Mixture mixture = model.mixture({.is_sigmoid = true, .normalizes = false}, kActivation);
  Term x = model.embed_tokens();
  for (const Block& block : model.blocks()) {
    const Term hidden = block.rms_norm("attn_norm", x);
    if (block.has("ssm_in")) {
      x = x + nn::mamba2(model.step(), block.scope(), hidden, recurrent);
    } else if (block.has("attn_output")) {
      x = x + block.output(block.attend(block.project(hidden), {}));
    } else if (block.has_experts()) {
      x = add_experts(model, block, mixture, x, hidden);
    } else {
      x = x + block.down(nn::activate(nn::linear(block.scope() / "ffn_up", hidden, block.rows_of("ffn_up")),
                                      kActivation));
    }
  }
  return {model.rms_norm("output_norm", x)};
}

// A setting has had two names.
const char* key_of(const Config& config, const char* older, const char* newer) {
  return config.has(older) ? older : newer;
}

int64_t count_layers(const Config& config) {
  return config.has("layers_block_type")
             ? std::ssize(config["layers_block_type"].as_items("layers_block_type"))
             : std::ssize(config.string("hybrid_override_pattern"));
}

bool lists_experts(const Config& config) {
  if (!config.has("layers_block_type"))
    return config.string("hybrid_override_pattern").find('E') != std::string::npos;
  return std::ranges::any_of(config["layers_block_type"].as_items("layers_block_type"),
                             [](const Json& type) { return type.as_string("a layer's type") == "moe"; });
}

void convert_mamba(Conversion& conversion) {
  const Config& config = conversion.config();
  const char* limit_key = key_of(config, "mamba_dt_limit", "time_step_limit");
  const std::span<const Json> limits = config[limit_key].as_items(limit_key);
  const auto is_bounded = [](const Json& limit) {
    return limit.is_number() && limit.serialize() != "null" && limit.as_real("a limit") < 1e30;
  };
  if (!limits.empty() && (limits.size() != 2 || limits[0].as_real(limit_key) != 0 || is_bounded(limits[1])))
    config.refuse(limit_key);

  conversion.expect_activation("mamba_hidden_act", "silu");
  conversion.set_integer("ssm.conv_kernel", config.size(key_of(config, "mamba_d_conv", "conv_kernel")));
  conversion.set_integer("ssm.state_size", config.size("ssm_state_size"));
  conversion.set_integer("ssm.group_count", config.size(key_of(config, "mamba_n_groups", "n_groups")));
  conversion.set_integer("ssm.time_step_rank", config.size("mamba_num_heads"));
  conversion.set_integer("ssm.inner_size",
                         config.size("mamba_num_heads", 1 << 12) * config.size("mamba_head_dim", 1 << 12));
  conversion.allow_biases("blk.*.ssm_dt.bias");
  if (config.flag(key_of(config, "mamba_conv_bias", "use_conv_bias")))
    conversion.allow_biases("blk.*.ssm_conv1d.bias");
  if (config.flag("use_bias")) conversion.allow_biases("blk.*.ssm_[io]*.bias");
}

void convert(Conversion& conversion) {
  const Config& config = conversion.config();
  const int64_t layers = count_layers(config);
  if (layers < 1 || layers > Config::kMostLayers) fail(Fault::kInvalidFile, "it lists {} layers", layers);
  conversion.set_sizes({layers, config.size("max_position_embeddings"), config.size("hidden_size"),
                        config.size("intermediate_size"), config.size("num_attention_heads")});
  conversion.convert_heads("layer_norm_epsilon");
  conversion.set_real("attention.layer_norm_epsilon", config.positive("layer_norm_epsilon"));
  conversion.list_key_heads();
  conversion.expect_activation("mlp_hidden_act", kActivation);
  convert_mamba(conversion);
  if (!lists_experts(config)) {
    return config.ignore({"n_routed_experts", "num_experts_per_tok", "moe_intermediate_size",
                          "moe_latent_size", "moe_shared_expert_intermediate_size", "norm_topk_prob",
                          "routed_scaling_factor", "n_group", "topk_group"});
  }
  conversion.convert_experts("n_routed_experts");
  conversion.convert_sigmoid_routing();
  conversion.set_integer("expert_shared_count", 1);
  conversion.set_integer("expert_shared_feed_forward_length",
                         config.size("moe_shared_expert_intermediate_size"));
  if (config.has("moe_latent_size"))
    conversion.set_integer("moe_latent_size", config.size("moe_latent_size"));
}

// GGUF marks a layer that has no feed-forward network by a width of zero.
void list_widths(CheckpointIndex& index) {
  const Settings settings(index.header);
  Integers widths = settings.layer_sizes("feed_forward_length", settings.size("block_count"));
  for (size_t layer = 0; layer < widths.size(); ++layer) {
    const auto has = [&](const char* name) {
      return index.tensors.contains(text("blk.{}.{}.weight", layer, name));
    };
    if (!has("ffn_up") && !has("ffn_gate_inp")) widths[layer] = 0;
  }
  index.header.metadata.set_integers(settings.full("feed_forward_length"), widths);
}

void rearrange(CheckpointIndex& index) {
  list_widths(index);
  const Settings settings(index.header);
  const int64_t heads = settings.size("ssm.time_step_rank");
  const int64_t groups = settings.size("ssm.group_count");
  const Shape norm = {groups, settings.size("ssm.inner_size") / groups};
  change_in_layers(index, "ssm_a", [&](const PendingTensor& logs) {
    return reshaped(negated_exponential(logs), {heads, 1});
  });
  change_in_layers(index, "ssm_d", [&](const PendingTensor& skip) { return reshaped(skip, {heads, 1}); });
  change_in_layers(index, "ssm_norm.weight",
                   [&](const PendingTensor& gains) { return reshaped(gains, norm); });
}

void translate(const Dialect& file) {
  file.rename("attention.layer_norm_epsilon", "attention.layer_norm_rms_epsilon");
  // llama.cpp's converter writes these for any model.
  for (const char* key : {"rope.dimension_count", "rope.freq_base"}) file.metadata.erase(file.full(key));
}

}  // namespace

Families families() {
  const Family sparse = {
      .model_type = "nemotron_h",
      .architecture = "nemotron_h_moe",
      .defaults = R"({"max_position_embeddings":4096,"num_key_value_heads":8,"head_dim":128,"mlp_bias":false,
          "intermediate_size":21504,"layer_norm_epsilon":1e-5,"ssm_state_size":128,"mamba_num_heads":128,
          "mamba_head_dim":64,"n_groups":8,"conv_kernel":4,"use_conv_bias":true,"n_routed_experts":8,
          "num_experts_per_tok":2,"moe_intermediate_size":7688,"moe_shared_expert_intermediate_size":7688,
          "routed_scaling_factor":1,"n_group":1,"topk_group":1,"norm_topk_prob":true})",
      .names = {.wrappers = {"backbone.", "model."},
                .ignored = {"mtp.*"},
                .model = {{"embeddings", "token_embd"}, {"norm_f", "output_norm"}, {"lm_head", "output"}},
                .stack = "layers",
                .layer = {{"norm", "attn_norm"},
                          {"mixer.q_proj", "attn_q"},
                          {"mixer.k_proj", "attn_k"},
                          {"mixer.v_proj", "attn_v"},
                          {"mixer.o_proj", "attn_output"},
                          {"mixer.up_proj", "ffn_up"},
                          {"mixer.down_proj", "ffn_down"},
                          {"mixer.in_proj", "ssm_in"},
                          {"mixer.conv1d", "ssm_conv1d"},
                          {"mixer.dt_bias", "ssm_dt.bias"},
                          {"mixer.A_log", "ssm_a"},
                          {"mixer.D", "ssm_d"},
                          {"mixer.norm", "ssm_norm"},
                          {"mixer.out_proj", "ssm_out"},
                          {"mixer.gate", "ffn_gate_inp"},
                          {"mixer.gate.e_score_correction_bias", "exp_probs_b.bias"},
                          {"mixer.experts.*.up_proj", "ffn_up_exps"},
                          {"mixer.experts.*.down_proj", "ffn_down_exps"},
                          {"mixer.shared_experts.up_proj", "ffn_up_shexp"},
                          {"mixer.shared_experts.down_proj", "ffn_down_shexp"},
                          {"mixer.fc1_latent_proj", "ffn_latent_down"},
                          {"mixer.fc2_latent_proj", "ffn_latent_up"}}},
      .convert = convert,
      .rearrange = rearrange,
      .translate = translate,
      .decoder = build};
  Family dense = sparse;
  dense.model_type = {};
  dense.architecture = "nemotron_h";
  return {sparse, dense};
}

}  // namespace doppio::models::nemotron
