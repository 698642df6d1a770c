// SmolLM3, which is Llama with no rotation in some layers.
#include "models/decoder_graph.h"
#include "models/folder/conversion.h"

namespace doppio::models::smollm3 {
namespace {

constexpr int64_t kUsualPeriod = 4;

Head build(DecoderGraph& model) {
  const nn::Rotation rotate = model.rotation({.is_interleaved = true});
  const std::vector<bool> rotates =
      model.settings().layer_pattern("attention.rope_pattern", model.dimensions().layers, kUsualPeriod);
  const Integers windows = model.windows();
  Term x = model.embed_tokens();
  for (const Block& block : model.blocks()) {
    nn::Heads heads = block.project(block.rms_norm("attn_norm", x));
    if (rotates[block.index()]) heads = {rotate(heads.queries), rotate(heads.keys), heads.values};
    x = x + block.output(block.attend(heads, {.window = windows[block.index()]}));
    x = x + block.down(block.gate(block.rms_norm("ffn_norm", x), "silu"));
  }
  return {model.rms_norm("output_norm", x)};
}

void convert(Conversion& conversion) {
  const Config& config = conversion.config();
  conversion.expect_activation("hidden_act", "silu");
  conversion.convert_decoder_sizes();
  // Despite its name, the list has 1 where a layer rotates.
  const int64_t period = config.size("no_rope_layer_interval");
  const std::span<const Json> listed = conversion.layer_list("no_rope_layers");
  const auto rotates = [&](int64_t layer) {
    return listed.empty() ? (layer + 1) % period != 0 : listed[layer].as_integer("no_rope_layers") != 0;
  };
  conversion.set_layer_flags("attention.rope_pattern", rotates);
  if (config.flag("use_sliding_window"))
    conversion.convert_windows(conversion.usual_window(), [&](int64_t layer) { return !rotates(layer); });
  convert_rotary(conversion);
}

}  // namespace

Families families() {
  return {{.model_type = "smollm3",
           .architecture = "smollm3",
           .defaults = R"({"max_position_embeddings":32768,"num_key_value_heads":4,"rope_theta":2000000,
               "no_rope_layer_interval":4,"layer_types":null,"attention_bias":false,"mlp_bias":false,
               "tie_word_embeddings":true})",
           .names = Names::of_decoders(),
           .storage = {.has_interleaved_heads = true},
           .convert = convert,
           .decoder = build}};
}

}  // namespace doppio::models::smollm3
