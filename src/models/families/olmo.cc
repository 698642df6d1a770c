// OLMo 2 and 3, which normalise after each sub-block instead of before it.
#include "models/decoder_graph.h"
#include "models/folder/conversion.h"

namespace doppio::models::olmo {
namespace {

constexpr int64_t kUsualPeriod = 4;

Head build(DecoderGraph& model) {
  const Settings& settings = model.settings();
  const nn::Rotation global = model.rotation();
  const nn::Rotation local =
      model.unscaled_rotation(settings.real("rope.freq_base_swa", settings.real("rope.freq_base", 10000)));
  const Integers windows = model.windows(kUsualPeriod);
  Term x = model.embed_tokens();
  for (const Block& block : model.blocks()) {
    const int64_t window = windows[block.index()];
    const nn::Rotation& rotate = window > 0 ? local : global;
    auto [queries, keys, values] = block.project(x);
    queries = rotate(block.rms_norm("attn_q_norm", queries));
    keys = rotate(block.rms_norm("attn_k_norm", keys));
    x = x + block.rms_norm("post_attention_norm",
                           block.output(block.attend({queries, keys, values}, {.window = window})));
    x = x + block.rms_norm("post_ffw_norm", block.down(block.gate(x, "silu")));
  }
  return {model.rms_norm("output_norm", x)};
}

void convert(Conversion& conversion) {
  conversion.expect_activation("hidden_act", "silu");
  conversion.convert_decoder_sizes();
  if (!conversion.config().expects("sliding_window")) return convert_rotary(conversion);
  conversion.convert_windows(conversion.usual_window(),
                             [](int64_t layer) { return (layer + 1) % kUsualPeriod != 0; });
  convert_rotary(conversion, {.local_base_key = "rope_theta"});
}

}  // namespace

Families families() {
  Family olmo2 = {
      .model_type = "olmo2",
      .architecture = "olmo2",
      .defaults = R"({"max_position_embeddings":2048,"rms_norm_eps":1e-5,"attention_bias":false})",
      .names = Names::of_decoders(),
      .convert = convert,
      .decoder = build};
  olmo2.names.add(
      {{"post_attention_layernorm", "post_attention_norm"}, {"post_feedforward_layernorm", "post_ffw_norm"}});
  Family olmo3 = olmo2;
  olmo3.model_type = "olmo3";
  olmo3.defaults = R"({"max_position_embeddings":2048,"rms_norm_eps":1e-5,"attention_bias":false,
      "rope_theta":500000,"sliding_window":4096,"layer_types":null})";
  return {olmo2, olmo3};
}

}  // namespace doppio::models::olmo
