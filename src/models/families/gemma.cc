// Gemma 2 and 3.
#include <cmath>

#include "models/decoder_graph.h"
#include "models/folder/conversion.h"
#include "models/gguf/dialect.h"
#include "text/tokenizer/keys.h"

namespace doppio::models::gemma {
namespace {

namespace keys = tokenizers::keys;

struct Generation {
  nn::Rotation global;
  nn::Rotation local;  // For the layers with a window.
  Integers windows;
  bool normalizes_heads;
  float attention_cap;  // These two where the file has none.
  float logit_cap;
  int64_t layers_of_27b;
};

// Each sub-block is normalised after as well as before.
Head build(DecoderGraph& model, const Generation& gemma) {
  const Dimensions& sizes = model.dimensions();
  // GGUF files do not record the scale, and the 27B models have one of their own.
  const int64_t divisor = sizes.layers == gemma.layers_of_27b ? sizes.width / sizes.heads : sizes.head_depth;
  const float scale = 1 / std::sqrt(static_cast<float>(divisor));
  const float cap = model.settings().real("attn_logit_softcapping", gemma.attention_cap);
  const std::string activation = model.activation("gelu_pytorch_tanh");

  Term x = model.embed_tokens(std::sqrt(static_cast<float>(sizes.width)));
  for (const Block& block : model.blocks()) {
    const int64_t window = gemma.windows[block.index()];
    const nn::Rotation& rotate = window > 0 ? gemma.local : gemma.global;
    nn::Heads heads = block.project(block.rms_norm("attn_norm", x));
    heads.queries =
        rotate(gemma.normalizes_heads ? block.head_norm("attn_q_norm", heads.queries) : heads.queries);
    heads.keys = rotate(gemma.normalizes_heads ? block.head_norm("attn_k_norm", heads.keys) : heads.keys);
    x = x + block.rms_norm(
                "post_attention_norm",
                block.output(block.attend(heads, {scale, window, cap, nullptr, model.takes_images()})));
    x = x +
        block.rms_norm("post_ffw_norm", block.down(block.gate(block.rms_norm("ffn_norm", x), activation)));
  }
  return {model.rms_norm("output_norm", x),
          model.settings().real("final_logit_softcapping", gemma.logit_cap)};
}

Head build2(DecoderGraph& model) {
  const Settings& settings = model.settings();
  const nn::Rotation global = model.rotation();
  const nn::Rotation local = settings.has("rope.freq_base_swa")
                                 ? model.rotation({.base = settings.real("rope.freq_base_swa")})
                                 : global;
  return build(model, {global, local, model.windows(2, 4096), false, 50, 30, 46});
}

Head build3(DecoderGraph& model) {
  const nn::Rotation local = model.unscaled_rotation(model.settings().real("rope.freq_base_swa", 10000));
  return build(model, {model.rotation(), local, model.windows(6), true, 0, 0, 62});
}

void convert_shared(Conversion& conversion) {
  const Config& config = conversion.config();
  conversion.expect_activation("hidden_activation", "gelu_pytorch_tanh");
  conversion.convert_decoder_sizes();
  conversion.set_real("attention.scale", 1 / std::sqrt(config.positive("query_pre_attn_scalar")));
  conversion.set_real("final_logit_softcapping", config.positive("final_logit_softcapping", 0));
}

void convert2(Conversion& conversion) {
  convert_shared(conversion);
  conversion.set_real("attn_logit_softcapping", conversion.config().positive("attn_logit_softcapping", 0));
  // Where the key is missing, llama.cpp assumes a window.
  if (!conversion.convert_windows(conversion.usual_window(), [](int64_t layer) { return layer % 2 == 0; }))
    conversion.set_integer("attention.sliding_window", 0);
  convert_rotary(conversion);
}

void convert3(Conversion& conversion) {
  const Config& config = conversion.config();
  convert_shared(conversion);
  config.expect_default("attn_logit_softcapping");
  conversion.convert_windows(conversion.usual_window(), [&](int64_t layer) {
    return (layer + 1) % config.size("sliding_window_pattern") != 0;
  });
  convert_rotary(conversion, {.local_base_key = "rope_local_base_freq"});
}

void translate2(const Dialect& file) {
  if (!file.metadata.has(keys::kAddsSpace)) file.metadata.set_flag(keys::kAddsSpace, false);
}

bool is_image_tensor(const std::pair<const std::string, PendingTensor>& entry) {
  return entry.first.starts_with("v.") || entry.first.starts_with("mm.");
}

// Ollama keeps its template in another file. Gemma has no system role, so that text starts the first turn.
constexpr const char* kGemmaTemplate = R"({{ bos_token }}
{%- set has_system = messages[0].role == 'system' %}
{%- for turn in messages[1 if has_system else 0:] %}
{{- '<start_of_turn>' ~ ('model' if turn.role == 'assistant' else turn.role) ~ '\n' }}
{{- messages[0].content ~ '\n\n' if has_system and loop.first }}
{{- turn.content | trim ~ '<end_of_turn>\n' }}
{%- endfor %}
{{- '<start_of_turn>model\n' if add_generation_prompt }})";

// Ollama's files leave out what Google's config.json leaves out, and hold the image encoder too.
void translate3(const Dialect& file) {
  translate2(file);
  const bool is_ollamas =
      std::erase_if(file.tensors, is_image_tensor) > 0 || file.has("mm.tokens_per_image") ||
      file.has("rope.global.freq_base") || file.has("rope.local.freq_base") ||
      file.metadata.has("tokenizer.ggml.add_padding_token") ||
      file.metadata.has("tokenizer.ggml.add_unknown_token") || !file.has("attention.layer_norm_rms_epsilon");
  if (!is_ollamas) return;

  constexpr int64_t kScaledContext = 131072;  // Of every size but the smallest ones, which are not scaled.
  file.assume("attention.layer_norm_rms_epsilon", 1e-6);
  file.rename("rope.global.freq_base", "rope.freq_base");
  file.rename("rope.local.freq_base", "rope.freq_base_swa");
  file.assume("rope.freq_base", 1e6);
  if (file.metadata.integer(file.full("context_length"), 0) >= kScaledContext) {
    file.assume("rope.scaling.type", "linear");
    file.assume("rope.scaling.factor", 8);
  }
  file.drop_tokens_without_rows();
  if (!file.metadata.has(keys::kChatTemplate) && file.metadata.has(keys::kTokens) &&
      std::ranges::count(file.metadata.strings(keys::kTokens), "<start_of_turn>") != 0) {
    file.metadata.set_string(keys::kChatTemplate, kGemmaTemplate);
  }
}

}  // namespace

Families families() {
  const Names names = Names::of_twice_normed_decoders();
  const Family gemma2 = {
      .model_type = "gemma2",
      .architecture = "gemma2",
      .defaults = R"({"max_position_embeddings":8192,"num_attention_heads":8,"num_key_value_heads":4,
          "head_dim":256,"sliding_window":4096,"layer_types":null,"query_pre_attn_scalar":256,
          "tie_word_embeddings":true,"attn_logit_softcapping":50,"final_logit_softcapping":30,
          "attention_bias":false})",
      .tokenizer_class = {"GemmaTokenizer"},
      .names = names,
      .storage = {.norms_omit_one = true},
      .convert = convert2,
      .translate = translate2,
      .decoder = build2};
  const Family gemma3 = {
      .model_type = "gemma3_text",
      .architecture = "gemma3",
      .defaults = R"({"max_position_embeddings":131072,"num_attention_heads":8,"num_key_value_heads":4,
          "head_dim":256,"sliding_window":4096,"layer_types":null,"sliding_window_pattern":6,
          "query_pre_attn_scalar":256,"tie_word_embeddings":true,"rope_theta":1000000,
          "rope_local_base_freq":10000,"attention_bias":false})",
      .tokenizer_class = {"GemmaTokenizer"},
      .names = names,
      .storage = {.norms_omit_one = true},
      .convert = convert3,
      .translate = translate3,
      .decoder = build3};
  Family with_images = gemma3;
  with_images.model_type = "gemma3";
  with_images.config_part = "text_config";
  return {gemma2, gemma3, with_images};
}

}  // namespace doppio::models::gemma
