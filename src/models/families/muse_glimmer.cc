// Muse Glimmer: gated attention, in windows that rotate and in whole layers that do not.
#include "models/decoder_graph.h"
#include "models/folder/conversion.h"
#include "nn/activation.h"
#include "nn/linear.h"
#include "nn/norm.h"

namespace doppio::models::muse_glimmer {
namespace {

constexpr int64_t kUsualPeriod = 4;

Head build(DecoderGraph& model) {
  const Settings& settings = model.settings();
  const nn::Rotation rotate = model.rotation({.is_interleaved = true});
  const Integers windows = model.windows(kUsualPeriod);
  const std::vector<bool> rotates =
      settings.has("attention.rope_pattern")
          ? settings.layer_pattern("attention.rope_pattern", std::ssize(windows), 0)
          : std::vector<bool>(windows.begin(), windows.end());
  const float late_epsilon = settings.real("attention.post_norm_rms_epsilon", 1e-8F);
  const std::string activation = model.activation("silu");

  Term x = nn::bare_norm(model.embed_tokens(), model.dimensions().width, model.rms_epsilon());
  for (const Block& block : model.blocks()) {
    const nn::Scope& layer = block.scope();
    const Term hidden = block.rms_norm("attn_norm", x);
    nn::Heads heads = block.project(hidden);
    heads = {block.head_norm("attn_q_norm", heads.queries), block.head_norm("attn_k_norm", heads.keys),
             heads.values};
    if (rotates[block.index()]) heads = {rotate(heads.queries), rotate(heads.keys), heads.values};
    const Term mixed = block.attend(heads, {.window = windows[block.index()]});
    const Term gates =
        nn::activate(nn::linear(layer / "attn_gate", hidden, mixed->dim(1).value()), "sigmoid");
    x = x + nn::rms_norm(layer / "post_attention_norm", block.output(mixed * gates), late_epsilon);
    x = x + nn::rms_norm(layer / "post_ffw_norm",
                         block.down(block.gate(block.rms_norm("ffn_norm", x), activation)), late_epsilon);
  }
  return {model.rms_norm("output_norm", x), settings.real("final_logit_softcapping", 0),
          settings.real("logit_scale", 1)};
}

void convert(Conversion& conversion) {
  const Config& config = conversion.config();
  conversion.expect_activation("hidden_activation", "silu");
  Config(conversion.root(), "{}").ignore({"out_hidden_size"});
  conversion.convert_decoder_sizes();
  conversion.set_real("final_logit_softcapping", config.positive("final_logit_softcapping"));
  conversion.set_real("logit_scale", config.positive("output_multiplier"));
  conversion.set_real("attention.post_norm_rms_epsilon", config.positive("post_norm_eps"));
  const int64_t layers = conversion.layout().layers;
  const auto is_local = [&](int64_t layer) { return (layers - 1 - layer) % kUsualPeriod != 0; };
  conversion.convert_windows(conversion.usual_window(), is_local);
  // transformers reads of each layer's base only whether it is zero.
  const std::span<const Json> bases = conversion.layer_list("layer_rope_theta");
  conversion.set_layer_flags("attention.rope_pattern", [&](int64_t layer) {
    return bases.empty() ? is_local(layer) : bases[layer].as_real("layer_rope_theta") != 0;
  });
  convert_rotary(conversion);

  // The heads' norms have no weights, but GGUF keeps the queries' factor in them.
  const std::vector<float> factors(conversion.layout().head_size,
                                   static_cast<float>(config.positive("qk_scale_factor")));
  for (int64_t layer = 0; layer < layers; ++layer) {
    conversion.add_tensor(text("blk.{}.attn_q_norm.weight", layer), factors);
    conversion.add_tensor(text("blk.{}.attn_k_norm.weight", layer), std::vector<float>(factors.size(), 1));
  }
}

}  // namespace

Families families() {
  Family family = {
      .model_type = "muse_glimmer",
      .architecture = "muse-glimmer",
      .defaults = R"({"max_position_embeddings":131072,"num_key_value_heads":2,"head_dim":128,
          "rms_norm_eps":1e-5,"attention_bias":false,"sliding_window":2048,"layer_types":null,
          "final_logit_softcapping":20,"qk_scale_factor":3.87,"output_multiplier":0.19611613513818404,
          "post_norm_eps":1e-8})",
      .config_part = "text_config",
      .names = Names::of_twice_normed_decoders(),
      .storage = {.norms_omit_one = true, .has_whole_final_norm = true, .has_interleaved_heads = true},
      .convert = convert,
      .decoder = build};
  family.names.ignored.insert(family.names.ignored.end(), {"vision_adapter.*", "vision_projection.*"});
  family.names.add({{"self_attn.gate_proj", "attn_gate"}});
  return {family};
}

}  // namespace doppio::models::muse_glimmer
