// Qwen2 and Qwen3, with their embedding models and Qwen3's mixtures.
#include "models/families/llama.h"
#include "models/folder/conversion.h"

namespace doppio::models::qwen {
namespace {

Head build2(DecoderGraph& model) { return llama::build_with(model, model.rotation()); }

Head build3(DecoderGraph& model) {
  const nn::Rotation rotate = model.rotation();
  const Integers windows = model.windows();
  const std::string activation = model.activation("silu");
  const nn::Mixture mixture = model.mixture({}, activation);
  Term x = model.embed_tokens();
  for (const Block& block : model.blocks()) {
    auto [queries, keys, values] = block.project(block.rms_norm("attn_norm", x));
    queries = rotate(block.head_norm("attn_q_norm", queries));
    keys = rotate(block.head_norm("attn_k_norm", keys));
    x = x + block.output(block.attend({queries, keys, values}, {.window = windows[block.index()]}));
    const Term hidden = block.rms_norm("ffn_norm", x);
    x = block.has_experts() ? block.experts(hidden, mixture, x)
                            : x + block.down(block.gate(hidden, activation));
  }
  return {model.rms_norm("output_norm", x)};
}

void convert3(Conversion& conversion) {
  const Config& config = conversion.config();
  conversion.expect_activation("hidden_act", "silu");
  conversion.convert_decoder_sizes();
  if (config.flag("use_sliding_window")) {
    conversion.convert_windows(conversion.usual_window(),
                               [&](int64_t layer) { return layer >= config.integer("max_window_layers"); });
  }
  convert_rotary(conversion);
}

void convert2(Conversion& conversion) {
  conversion.allow_biases("blk.*.attn_[qkv].bias");
  convert3(conversion);
}

void convert_sparse(Conversion& conversion) {
  conversion.expect_activation("hidden_act", "silu");
  conversion.convert_decoder_sizes();
  conversion.convert_experts("num_experts");
  if (conversion.config().flag("use_sliding_window"))
    conversion.convert_windows(conversion.usual_window(), [](int64_t) { return true; });
  convert_rotary(conversion);
}

}  // namespace

Families families() {
  return {{.model_type = "qwen2",
           .architecture = "qwen2",
           .defaults = R"({"max_position_embeddings":32768,"num_key_value_heads":32,"sliding_window":4096,
               "layer_types":null,"use_sliding_window":false,"max_window_layers":28})",
           .tokenizer_class = {"Qwen2Tokenizer", true},
           .names = Names::of_decoders(),
           .new_modules = {"ffn_gate"},
           .convert = convert2,
           .decoder = build2},
          {.model_type = "qwen3",
           .architecture = "qwen3",
           .defaults = R"({"max_position_embeddings":32768,"num_key_value_heads":32,"sliding_window":4096,
               "layer_types":null,"use_sliding_window":false,"max_window_layers":28,"head_dim":128,
               "attention_bias":false})",
           .tokenizer_class = {"Qwen2Tokenizer"},
           .names = Names::of_decoders(),
           .new_modules = {"ffn_gate"},
           .convert = convert3,
           .decoder = build3},
          {.model_type = "qwen3_moe",
           .architecture = "qwen3moe",
           .defaults = R"({"max_position_embeddings":32768,"num_key_value_heads":4,"sliding_window":4096,
               "attention_bias":false,"intermediate_size":6144,"moe_intermediate_size":768,"num_experts":128,
               "num_experts_per_tok":8,"norm_topk_prob":false})",
           .tokenizer_class = {"Qwen2Tokenizer"},
           .names = Names::of_mixtures(),
           .convert = convert_sparse,
           .decoder = build3}};
}

}  // namespace doppio::models::qwen
