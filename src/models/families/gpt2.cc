// GPT-2.
#include "models/decoder_graph.h"
#include "models/folder/conversion.h"

namespace doppio::models::gpt2 {
namespace {

Head build(DecoderGraph& model) {
  const std::string activation = model.activation("gelu_new");
  Term x = model.embed_tokens() + model.embed_positions();
  for (const Block& block : model.blocks()) {
    x = x + block.output(block.attend(block.project(block.layer_norm("attn_norm", x)), {}));
    x = x + block.down(block.up(block.layer_norm("ffn_norm", x), activation));
  }
  return {model.layer_norm("output_norm", x)};
}

void convert(Conversion& conversion) {
  const Config& config = conversion.config();
  // The name that other models use overrides GPT-2's own.
  const auto either = [&](const char* common, const char* own, int64_t largest = Config::kLargestSize) {
    return config.size(config.has(common) ? common : own, largest);
  };
  const int64_t width = either("hidden_size", "n_embd");
  conversion.expect_activation("activation_function", "gelu_new");
  conversion.allow_biases("*_*.bias");
  conversion.set_sizes({either("num_hidden_layers", "n_layer", Config::kMostLayers),
                        either("max_position_embeddings", "n_positions"), width,
                        config.has("n_inner") ? config.size("n_inner") : 4 * width,
                        either("num_attention_heads", "n_head")});
  conversion.set_real("attention.layer_norm_epsilon", config.positive("layer_norm_epsilon", 1e-5));
}

}  // namespace

Families families() {
  const Names names = {.wrappers = {"transformer."},
                       .ignored = {"*.attn.bias", "*.attn.masked_bias"},
                       .model = {{"wte", "token_embd"},
                                 {"wpe", "position_embd"},
                                 {"ln_f", "output_norm"},
                                 {"lm_head", "output"},
                                 {"score", "cls.output"}},
                       .stack = "h",
                       .layer = {{"ln_1", "attn_norm"},
                                 {"attn.c_attn", "attn_qkv"},
                                 {"attn.c_proj", "attn_output"},
                                 {"ln_2", "ffn_norm"},
                                 {"mlp.c_fc", "ffn_up"},
                                 {"mlp.c_proj", "ffn_down"}}};
  return {{.model_type = "gpt2",
           .architecture = "gpt2",
           .defaults = R"({"n_positions":1024,"tie_word_embeddings":true})",
           .tokenizer_class = {"GPT2Tokenizer"},
           .names = names,
           .storage = {.is_transposed = true},
           .new_modules = {"attn_qkv"},
           .convert = convert,
           .decoder = build}};
}

}  // namespace doppio::models::gpt2
