// Llama, Mistral and Mixtral.
#include "models/families/llama.h"

#include "models/folder/conversion.h"

namespace doppio::models::llama {

Head build_with(DecoderGraph& model, const nn::Rotation& rotate) {
  const Integers windows = model.windows();
  const std::string activation = model.activation("silu");
  const nn::Mixture mixture = model.mixture({}, activation);
  Term x = model.embed_tokens();
  for (const Block& block : model.blocks()) {
    const auto [queries, keys, values] = block.project(block.rms_norm("attn_norm", x));
    x = x + block.output(
                block.attend({rotate(queries), rotate(keys), values}, {.window = windows[block.index()]}));
    const Term hidden = block.rms_norm("ffn_norm", x);
    x = mixture.routing.count > 0 ? block.experts(hidden, mixture, x)
                                  : x + block.down(block.gate(hidden, activation));
  }
  return {model.rms_norm("output_norm", x)};
}

namespace {

Head build(DecoderGraph& model) { return build_with(model, model.rotation({.is_interleaved = true})); }

void convert(Conversion& conversion) {
  conversion.expect_activation("hidden_act", "silu");
  conversion.convert_decoder_sizes();
  if (conversion.config().expects("sliding_window"))
    conversion.convert_windows(conversion.usual_window(), [](int64_t) { return true; });
  if (conversion.config().expects("num_local_experts")) conversion.convert_experts("num_local_experts");
  convert_rotary(conversion, {.has_llama3_scaling = true});
}

}  // namespace

Family family() {
  return {.model_type = "llama",
          .architecture = "llama",
          .defaults = R"({"max_position_embeddings":2048,"attention_bias":false,"mlp_bias":false})",
          .names = Names::of_decoders(),
          .storage = {.has_interleaved_heads = true},
          .convert = convert,
          .decoder = build};
}

Families families() {
  Family llama = family();
  llama.new_modules = {"ffn_gate"};
  Family mistral = llama;
  mistral.model_type = "mistral";
  mistral.defaults =
      R"({"max_position_embeddings":131072,"num_key_value_heads":8,"sliding_window":4096,"layer_types":null})";
  mistral.tokenizer_class.is_forced = true;
  Family mixtral = mistral;
  mixtral.model_type = "mixtral";
  mixtral.new_modules = {};
  mixtral.defaults = R"({"max_position_embeddings":131072,"num_key_value_heads":8,"sliding_window":null,
      "rms_norm_eps":1e-5,"rope_theta":1000000,"num_local_experts":8,"num_experts_per_tok":2})";
  mixtral.names = Names::of_mixtures();
  mixtral.names.add({{"block_sparse_moe.gate", "ffn_gate_inp"},
                     {"block_sparse_moe.experts.*.w1", "ffn_gate_exps"},
                     {"block_sparse_moe.experts.*.w2", "ffn_down_exps"},
                     {"block_sparse_moe.experts.*.w3", "ffn_up_exps"}});
  return {llama, mistral, mixtral};
}

}  // namespace doppio::models::llama
