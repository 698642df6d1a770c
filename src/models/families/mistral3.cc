// Mistral 3 and Ministral 3, whose queries grow longer past the context that they were first trained on.
#include "models/decoder_graph.h"
#include "models/folder/conversion.h"

namespace doppio::models::mistral3 {
namespace {

// 1 + beta ln(1 + floor(position / original)) for each token, or null where that is always 1.
Value* query_factors(DecoderGraph& model) {
  const float beta = model.settings().real("attention.temperature_scale", 0);
  if (beta == 0) return nullptr;
  const int64_t original = model.settings().size("rope.scaling.original_context_length");
  if (model.step().context() <= original) return nullptr;
  const Term positions = model.step().positions();
  const Term laps =
      (positions.op("Max", {positions.scalar(0)}) / static_cast<double>(original)).cast(DType::kFloat32);
  return ((laps + 1.0).op("Log") * beta + 1.0).unsqueeze({1});
}

Head build(DecoderGraph& model) {
  const nn::Rotation rotate = model.rotation({.is_interleaved = true});
  const Integers windows = model.windows();
  Value* factors = query_factors(model);
  Term x = model.embed_tokens();
  for (const Block& block : model.blocks()) {
    auto [queries, keys, values] = block.project(block.rms_norm("attn_norm", x));
    if (factors != nullptr) queries = queries * factors;
    x = x + block.output(
                block.attend({rotate(queries), rotate(keys), values}, {.window = windows[block.index()]}));
    x = x + block.down(block.gate(block.rms_norm("ffn_norm", x), "silu"));
  }
  return {model.rms_norm("output_norm", x)};
}

void convert(Conversion& conversion) {
  const Config& config = conversion.config();
  const std::string type = config.given().string("model_type", "mistral");
  if (type != "mistral" && type != "ministral3") config.refuse("model_type");
  conversion.expect_activation("hidden_act", "silu");
  conversion.convert_decoder_sizes();
  conversion.convert_windows(conversion.usual_window(), [](int64_t) { return true; });
  convert_rotary(conversion);
  if (type == "mistral") return;

  const Json& rotary = config["rope_parameters"];
  conversion.set_real("attention.temperature_scale",
                      rotary["llama_4_scaling_beta"].as_real("llama_4_scaling_beta"));
  conversion.set_integer(
      "rope.scaling.original_context_length",
      as_size(rotary["original_max_position_embeddings"], "original_max_position_embeddings"));
}

}  // namespace

Families families() {
  const Family text = {
      .model_type = "ministral3",
      .architecture = "mistral3",
      .defaults = R"({"max_position_embeddings":262144,"num_key_value_heads":8,"head_dim":128,
          "rms_norm_eps":1e-5})",
      .names = Names::of_decoders(),
      .storage = {.has_interleaved_heads = true},
      .convert = convert,
      .decoder = build};
  Family with_images = text;
  with_images.model_type = "mistral3";
  with_images.config_part = "text_config";
  with_images.defaults = R"({"max_position_embeddings":131072,"num_key_value_heads":8,"head_dim":128,
      "rms_norm_eps":1e-5,"tie_word_embeddings":true})";
  return {text, with_images};
}

}  // namespace doppio::models::mistral3
