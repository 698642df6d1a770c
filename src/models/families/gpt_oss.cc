// gpt-oss: experts with biases and a limit, attention sinks, and a window in every other layer.
#include "models/decoder_graph.h"
#include "models/folder/conversion.h"
#include "models/folder/rearrangement.h"
#include "models/gguf/dialect.h"

namespace doppio::models::gpt_oss {
namespace {

Head build(DecoderGraph& model) {
  const nn::Rotation rotate = model.rotation();
  const Integers windows = model.windows(2);
  nn::Mixture mixture = model.mixture({});
  mixture.activation = {Activation::Kind::kSwish, model.settings().real("swiglu_alpha", 1.702F)};
  mixture.limit = model.settings().real("swiglu_limit", 7);
  Term x = model.embed_tokens();
  for (const Block& block : model.blocks()) {
    const auto [queries, keys, values] = block.project(block.rms_norm("attn_norm", x));
    const Term sinks = block.scope().parameter("attn_sinks.weight", {block.sizes().heads});
    x = x + block.output(block.attend({rotate(queries), rotate(keys), values},
                                      {.window = windows[block.index()], .sinks = sinks}));
    x = block.experts(block.rms_norm("post_attention_norm", x), mixture, x);
  }
  return {model.rms_norm("output_norm", x)};
}

void convert(Conversion& conversion) {
  const Config& config = conversion.config();
  config.ignore({"hidden_act", "experts_per_token", "initial_context_length"});
  conversion.convert_decoder_sizes();
  conversion.convert_experts("num_local_experts");
  conversion.set_integer("expert_feed_forward_length", config.size("intermediate_size"));
  conversion.set_real("swiglu_alpha", config.positive("swiglu_alpha"));
  conversion.set_real("swiglu_limit", config.positive("swiglu_limit"));
  conversion.convert_windows(conversion.usual_window(), [](int64_t layer) { return layer % 2 == 0; });
  conversion.allow_biases("blk.*.ffn_*.bias");
  convert_rotary(conversion);
}

// Unless they are in MXFP4, the experts' matrices are stored transposed. A gate's row is followed by the
// other's.
void rearrange(CheckpointIndex& index) {
  const auto as_rows = [](const PendingTensor& tensor) {
    return info_of(tensor.read().encoding).is_float() ? transposed(tensor) : tensor;
  };
  change_in_layers(index, "ffn_down_exps.weight", as_rows);
  change_in_layers(index, "ffn_gate_up_exps.weight", as_rows);
  for (int64_t layer = 0; layer < Settings(index.header).size("block_count"); ++layer) {
    const auto weights = index.tensors.extract(text("blk.{}.ffn_gate_up_exps.weight", layer));
    const auto biases = index.tensors.extract(text("blk.{}.ffn_gate_up_exps.bias", layer));
    if (!weights || !biases || weights.mapped().shape.size() != 3 || weights.mapped().shape[1] < 2)
      fail(Fault::kInvalidFile, "layer {} lacks its experts' gate_up_proj, or their biases", layer);
    const int64_t count = weights.mapped().shape[0];
    const int64_t rows = weights.mapped().shape[1] / 2;
    for (const auto& [role, first] : {std::pair("gate", 0), std::pair("up", 1)}) {
      const std::string module = text("blk.{}.ffn_{}_exps", layer, role);
      index.tensors[module + ".weight"] =
          select_stack(weights.mapped(), count, runs(first, count * rows, 2, 1));
      index.tensors[module + ".bias"] = select_columns(biases.mapped(), runs(first, rows, 2, 1));
    }
  }
}

// Older files do not record that the published models' YaRN is not truncated.
void translate(const Dialect& file) {
  if (!file.has("rope.scaling.yarn_truncate"))
    file.metadata.set_flag(file.full("rope.scaling.yarn_truncate"), false);
}

}  // namespace

Families families() {
  Family family = {.model_type = "gpt_oss",
                   .architecture = "gpt-oss",
                   .defaults = R"({"max_position_embeddings":131072,"num_key_value_heads":8,"head_dim":64,
          "rms_norm_eps":1e-5,"attention_bias":true,"sliding_window":128,"layer_types":null,"rope_theta":150000,
          "num_local_experts":128,"num_experts_per_tok":4,"swiglu_alpha":1.702,"swiglu_limit":7,
          "rope_parameters":{"rope_type":"yarn","factor":32,"truncate":false,
          "original_max_position_embeddings":4096}})",
                   .names = Names::of_mixtures(),
                   .convert = convert,
                   .rearrange = rearrange,
                   .translate = translate,
                   .decoder = build};
  family.names.add({{"post_attention_layernorm", "post_attention_norm"},
                    {"self_attn.sinks", "attn_sinks.weight"},
                    {"mlp.router", "ffn_gate_inp"},
                    {"mlp.experts.gate_up_proj_bias", "ffn_gate_up_exps.bias"},
                    {"mlp.experts.down_proj_bias", "ffn_down_exps.bias"}});
  return {family};
}

}  // namespace doppio::models::gpt_oss
