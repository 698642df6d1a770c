// Gemma 4. Its last layers may read the keys and values of earlier ones, each layer may have embeddings of
// its own, and experts may stand beside the feed-forward network.
#include <charconv>
#include <cmath>

#include "models/decoder_graph.h"
#include "models/folder/conversion.h"
#include "nn/activation.h"
#include "nn/linear.h"
#include "nn/norm.h"

namespace doppio::models::gemma4 {
namespace {

constexpr const char* kActivation = "gelu_pytorch_tanh";

float root_of(int64_t count) { return std::sqrt(static_cast<float>(count)); }

// `owner` is the layer whose keys and values it reads, which may be itself. Without a matrix for the values,
// they start as the keys do.
Term attend(DecoderGraph& model, const Block& block, const Block& owner, const Term& x,
            const nn::Rotation& rotate, AttentionStyle style) {
  const nn::Scope& layer = block.scope();
  const LayerSizes& sizes = block.sizes();
  const Term queries =
      rotate(block.head_norm("attn_q_norm", nn::linear(layer / "attn_q", x, sizes.heads * sizes.head_depth)));
  if (&owner != &block) {
    for (const char* unused : {"attn_k.", "attn_v.", "attn_k_norm."}) model.ignore((layer / unused).path());
    return block.output(model.step().attend_again(layer, queries, owner.scope()));
  }
  const Term keys = nn::linear(layer / "attn_k", x, sizes.kv_heads * sizes.head_depth);
  const Term values =
      block.has("attn_v") ? nn::linear(layer / "attn_v", x, sizes.kv_heads * sizes.head_depth) : keys;
  return block.output(block.attend({queries, rotate(block.head_norm("attn_k_norm", keys)),
                                    nn::bare_norm(values, sizes.head_depth, model.rms_epsilon())},
                                   style));
}

Term feed_forward(DecoderGraph& model, const Block& block, const Term& x, const nn::Mixture& mixture) {
  const Term dense = block.down(block.gate(block.rms_norm("ffn_norm", x), kActivation));
  if (!block.has_experts()) return dense;
  const int64_t width = model.dimensions().width;
  const Term gains = block.scope().parameter("ffn_gate_inp.scale", {width}) / root_of(width);
  const Term routed = x.op("RMSNormalization", {gains}, {{"epsilon", model.rms_epsilon()}});
  const Term sparse = block.experts(block.rms_norm("pre_ffw_norm_2", x), mixture, nullptr, routed);
  return block.rms_norm("post_ffw_norm_1", dense) + block.rms_norm("post_ffw_norm_2", sparse);
}

// Every layer's, side by side. An image's tokens have the padding token's.
Term embed_for_layers(DecoderGraph& model, const Term& x, int64_t depth) {
  const nn::Scope& root = model.scope();
  const int64_t width = model.dimensions().layers * depth;
  const Term projected =
      nn::linear(root / "per_layer_model_proj", x, width) * (1 / root_of(model.dimensions().width));
  const Term tokens = model.takes_images() ? model.step().is_text().where(model.step().tokens(),
                                                                          model.step().tokens().scalar(0))
                                           : model.step().tokens();
  const Term own = nn::table_rows(root / "per_layer_token_embd", tokens,
                                  {model.rows_of("per_layer_token_embd"), width}, root_of(depth));
  return (nn::head_norm(root / "per_layer_proj_norm", projected, depth, model.rms_epsilon()) + own) /
         root_of(2);
}

Head build(DecoderGraph& model) {
  const Settings& settings = model.settings();
  const std::vector<Block> blocks = model.blocks();
  const Integers windows = model.windows();
  const int64_t local_depth = settings.size("attention.key_length_swa");
  const nn::Rotation global = model.rotation();
  const nn::Rotation local = model.unscaled_rotation(settings.real("rope.freq_base_swa", 10000), local_depth,
                                                     settings.size("rope.dimension_count_swa", local_depth));
  const nn::Mixture mixture = model.mixture({}, kActivation);
  const int64_t first_reader = std::ssize(blocks) - settings.count("attention.shared_kv_layers");
  const int64_t own_depth = settings.count("embedding_length_per_layer_input");
  const bool sees_whole_images =
      settings.flag("attention.bidirectional_images", own_depth == 0) && model.takes_images();

  Term x = model.embed_tokens(root_of(model.dimensions().width));
  const Term own = own_depth != 0 ? embed_for_layers(model, x, own_depth) : x;
  const Block* owners[2] = {};
  for (const Block& block : blocks) {
    const int64_t window = windows[block.index()];
    const Block*& owner = owners[window > 0 ? 1 : 0];
    if (block.index() < first_reader) owner = &block;
    if (owner == nullptr)
      fail(Fault::kInvalidFile, "layer {} has no earlier one to share keys with", block.index());
    const AttentionStyle style = {
        .scale = 1, .window = window, .sees_whole_images = sees_whole_images && window > 0};
    x = x + block.rms_norm("post_attention_norm", attend(model, block, *owner, block.rms_norm("attn_norm", x),
                                                         window > 0 ? local : global, style));
    x = x + block.rms_norm("post_ffw_norm", feed_forward(model, block, x, mixture));
    if (own_depth != 0) {
      const Term gated = nn::activate(nn::linear(block.scope() / "inp_gate", x, own_depth), kActivation) *
                         own.slice(1, block.index() * own_depth, (block.index() + 1) * own_depth);
      x = x +
          block.rms_norm("post_norm", nn::linear(block.scope() / "proj", gated, model.dimensions().width));
    }
    if (block.has("layer_output_scale")) x = x * block.scope().parameter("layer_output_scale.weight", {1});
  }
  return {model.rms_norm("output_norm", x), settings.real("final_logit_softcapping", 0)};
}

struct GlobalHeads {
  int64_t depth;
  int64_t count;

  bool operator==(const GlobalHeads&) const = default;
};

// Those of the layers that have no window. Files have keys for them, or else a list of the layers that
// differ.
GlobalHeads read_global_heads(const Config& config, const std::vector<bool>& slides) {
  constexpr int64_t kDeepest = 4096;
  const GlobalHeads local = {config.size("head_dim"), config.size("num_key_value_heads")};
  if (!config.given().mentions("per_layer_config")) {
    const bool has_own_count = config.flag("attention_k_eq_v") && config.has("num_global_key_value_heads");
    return {config.size("global_head_dim", kDeepest),
            has_own_count ? config.size("num_global_key_value_heads") : local.count};
  }
  config.ignore({"global_head_dim", "num_global_key_value_heads"});
  std::vector<GlobalHeads> layers(slides.size(), local);
  for (const auto& [name, changes] : config.given().members("per_layer_config")) {
    size_t layer = slides.size();
    std::from_chars(name.data(), name.data() + name.size(), layer);
    if (layer >= slides.size()) config.refuse("per_layer_config");
    if (changes.has("head_dim")) layers[layer].depth = as_size(changes["head_dim"], "head_dim", kDeepest);
    if (changes.has("num_key_value_heads"))
      layers[layer].count = as_size(changes["num_key_value_heads"], "num_key_value_heads");
    changes.refuse_unread({});
  }
  for (size_t layer = 0; layer < slides.size(); ++layer) {
    if (layers[layer] != (slides[layer] ? local : layers.back())) config.refuse("per_layer_config");
  }
  return layers.back();
}

// The layers with no window turn only a share of their pairs. GGUF stops the others by a huge divisor.
void convert_rotations(Conversion& conversion, int64_t depth) {
  constexpr float kStill = 1e30F;
  const Json& local = conversion.config()["rope_parameters"]["sliding_attention"];
  const Json& global = conversion.config()["rope_parameters"]["full_attention"];
  const std::string type = global.string("rope_type");
  if (local.string("rope_type") != "default" || (type != "proportional" && type != "default"))
    conversion.config().refuse("rope_parameters");
  conversion.set_real("rope.freq_base", as_positive(global["rope_theta"], "rope_theta"));
  conversion.set_real("rope.freq_base_swa", as_positive(local["rope_theta"], "rope_theta"));
  conversion.set_integer("rope.dimension_count", depth);
  conversion.set_integer("rope.dimension_count_swa", conversion.layout().head_size);
  const bool is_proportional = type == "proportional";
  const double share = is_proportional ? std::clamp(global.real("partial_rotary_factor", 1), 0.0, 1.0) : 1;
  std::vector<float> divisors(static_cast<size_t>(share * static_cast<double>(depth) / 2),
                              is_proportional ? static_cast<float>(global.real("factor", 1)) : 1);
  divisors.resize(depth / 2, kStill);
  conversion.add_tensor("rope_freqs.weight", divisors);
}

void convert(Conversion& conversion) {
  constexpr int64_t kPeriod = 6;
  const Config& config = conversion.config();
  conversion.expect_activation("hidden_activation", kActivation);
  conversion.convert_decoder_sizes();
  conversion.set_real("final_logit_softcapping", config.positive("final_logit_softcapping", 0));
  config.ignore({"vocab_size_per_layer_input", "attention_k_eq_v", "expert_intermediate_size"});
  const bool is_bidirectional = config.has("use_bidirectional_attention");
  if (is_bidirectional && config.string("use_bidirectional_attention") != "vision")
    config.refuse("use_bidirectional_attention");
  conversion.set_flag("attention.bidirectional_images", is_bidirectional);

  // The last layer never has a window, whatever the list says.
  const int64_t layers = conversion.layout().layers;
  std::vector<bool> slides =
      conversion.sliding_layers([](int64_t layer) { return (layer + 1) % kPeriod != 0; });
  slides.back() = false;
  conversion.set_integer("attention.sliding_window", config.size("sliding_window"));
  conversion.set_layer_flags("attention.sliding_window_pattern",
                             [&](int64_t layer) { return slides[layer]; });

  const GlobalHeads global = read_global_heads(config, slides);
  const int64_t readers = config.integer("num_kv_shared_layers");
  Integers key_heads;
  Integers widths;
  for (int64_t layer = 0; layer < layers; ++layer) {
    key_heads.push_back(slides[layer] ? config.size("num_key_value_heads") : global.count);
    const bool is_double = config.flag("use_double_wide_mlp") && layers - layer <= readers;
    widths.push_back(config.size("intermediate_size") * (is_double ? 2 : 1));
  }
  conversion.set_integers("attention.head_count_kv", key_heads);
  conversion.set_integers("feed_forward_length", widths);
  conversion.set_integer("attention.shared_kv_layers", readers);
  for (const char* part : {"key", "value"}) {
    conversion.set_integer(text("attention.{}_length", part), global.depth);
    conversion.set_integer(text("attention.{}_length_swa", part), conversion.layout().head_size);
  }
  conversion.set_integer(
      "embedding_length_per_layer_input",
      config.has("hidden_size_per_layer_input") ? config.integer("hidden_size_per_layer_input") : 0);
  convert_rotations(conversion, global.depth);

  config.ignore({"num_experts", "top_k_experts", "moe_intermediate_size"});
  if (!config.flag("enable_moe_block")) return;
  conversion.set_integer("expert_count", config.size("num_experts"));
  conversion.set_integer("expert_used_count", config.size("top_k_experts"));
  conversion.set_integer("expert_feed_forward_length", config.size("moe_intermediate_size"));
}

Names gemma4_names() {
  Names names = Names::of_twice_normed_decoders();
  names.ignored.insert(names.ignored.end(), {"embed_vision.*", "audio_tower.*", "embed_audio.*"});
  names.model.insert(names.model.end(), {{"embed_tokens_per_layer", "per_layer_token_embd"},
                                         {"per_layer_model_projection", "per_layer_model_proj"},
                                         {"per_layer_projection_norm", "per_layer_proj_norm"}});
  names.add({{"layer_scalar", "layer_output_scale.weight"},
             {"per_layer_input_gate", "inp_gate"},
             {"per_layer_projection", "proj"},
             {"post_per_layer_input_norm", "post_norm"},
             {"router.proj", "ffn_gate_inp"},
             {"router.scale", "ffn_gate_inp.scale"},
             {"router.per_expert_scale", "ffn_down_exps.scale"},
             {"experts.gate_up_proj", "ffn_gate_up_exps"},
             {"experts.down_proj", "ffn_down_exps"},
             {"experts.*.gate_proj", "ffn_gate_exps"},
             {"experts.*.up_proj", "ffn_up_exps"},
             {"experts.*.down_proj", "ffn_down_exps"},
             {"pre_feedforward_layernorm_2", "pre_ffw_norm_2"},
             {"post_feedforward_layernorm_1", "post_ffw_norm_1"},
             {"post_feedforward_layernorm_2", "post_ffw_norm_2"}});
  return names;
}

}  // namespace

Families families() {
  const Family text = {.model_type = "gemma4_text",
                       .architecture = "gemma4",
                       .defaults = R"({"max_position_embeddings":131072,"num_attention_heads":8,
          "num_key_value_heads":4,"head_dim":256,"global_head_dim":512,"per_layer_config":null,
          "sliding_window":512,"layer_types":null,"tie_word_embeddings":true,"attention_bias":false,
          "use_bidirectional_attention":null,"hidden_size_per_layer_input":256,"num_kv_shared_layers":0,
          "rope_parameters":{"sliding_attention":{"rope_type":"default","rope_theta":10000},
          "full_attention":{"rope_type":"proportional","partial_rotary_factor":0.25,"rope_theta":1000000}}})",
                       .tokenizer_class = {"GemmaTokenizer"},
                       .names = gemma4_names(),
                       .convert = convert,
                       .decoder = build};
  Family with_images = text;
  with_images.model_type = "gemma4";
  with_images.config_part = "text_config";

  // These have no image encoder apart from the model, and no embeddings for each layer.
  Family unified_text = text;
  unified_text.model_type = "gemma4_unified_text";
  static const std::string defaults = [&] {
    Json keys = Json::parse(text.defaults);
    keys.set("max_position_embeddings", 262144);
    keys.set("sliding_window", 1024);
    keys.set("hidden_size_per_layer_input", 0);
    keys.set("use_bidirectional_attention", "vision");
    return keys.dump();
  }();
  unified_text.defaults = defaults.c_str();
  unified_text.names.ignored.push_back("vision_embedder.*");
  Family unified = unified_text;
  unified.model_type = "gemma4_unified";
  unified.config_part = "text_config";
  return {text, with_images, unified_text, unified};
}

}  // namespace doppio::models::gemma4
