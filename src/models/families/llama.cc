// Llama and Mistral.
#include "models/families/llama.h"

#include "models/folder/conversion.h"

namespace doppio::models::llama {

Head build_with(DecoderGraph& model, const nn::Rotation& rotate) {
  const Integers windows = model.windows();
  const std::string activation = model.activation("silu");
  Term x = model.embed_tokens();
  for (const Block& block : model.blocks()) {
    const auto [queries, keys, values] = block.project(block.rms_norm("attn_norm", x));
    x = x + block.output(
                block.attend({rotate(queries), rotate(keys), values}, {.window = windows[block.index()]}));
    x = x + block.down(block.gate(block.rms_norm("ffn_norm", x), activation));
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
  convert_rotary(conversion, {.has_llama3_scaling = true});
}

}  // namespace

Families families() {
  const Family llama = {
      .model_type = "llama",
      .architecture = "llama",
      .defaults = R"({"max_position_embeddings":2048,"attention_bias":false,"mlp_bias":false})",
      .names = Names::of_decoders(),
      .storage = {.has_interleaved_heads = true},
      .convert = convert,
      .decoder = build};
  Family mistral = llama;
  mistral.model_type = "mistral";
  mistral.defaults =
      R"({"max_position_embeddings":131072,"num_key_value_heads":8,"sliding_window":4096,"layer_types":null})";
  mistral.tokenizer_class.is_forced = true;
  return {llama, mistral};
}

}  // namespace doppio::models::llama
