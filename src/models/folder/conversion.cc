#include "models/folder/conversion.h"

#include <fnmatch.h>

#include <algorithm>

#include "models/dimensions.h"
#include "models/folder/tensors.h"

namespace doppio::models {
namespace {

constexpr int64_t kLargestHead = 4096;

Ternary read_ternary(const Json& settings) {
  if (settings.flag("use_rms_norm", false)) refuse_value("use_rms_norm", settings["use_rms_norm"]);
  if (settings.string("linear_class", "bitlinear") == "bitlinear") return Ternary::kOverScale;
  if (settings.string("linear_class") != "autobitlinear")
    refuse_value("linear_class", settings["linear_class"]);
  if (settings.string("quantization_mode", "offline") != "online") return Ternary::kTimesScale;
  for (const Json& module : settings.items("modules_to_not_convert")) {
    if (module.as_string("a module") != "lm_head") refuse_value("modules_to_not_convert", module);
  }
  return Ternary::kToRound;
}

const Json& part_of(const Json& root, const Family& family) {
  return family.config_part != nullptr && root.has(family.config_part) ? root[family.config_part] : root;
}

}  // namespace

bool Layout::allows_bias(const std::string& name) const {
  return std::ranges::any_of(
      biases, [&](const std::string& pattern) { return fnmatch(pattern.c_str(), name.c_str(), 0) == 0; });
}

Conversion::Conversion(const Json& root, const Family& family, CheckpointIndex& index)
    : family_(family), root_(root), config_(part_of(root, family), family.defaults), index_(index) {
  const auto ids = [&](const char* key) {
    return read_token_ids(root.has(key) ? root : config_.given(), key);
  };
  layout_.is_tied = root.flag("tie_word_embeddings", config_.flag("tie_word_embeddings"));
  const Json& quantization =
      (root.has("quantization_config") ? root : config_.given())["quantization_config"];
  if (quantization.string("quant_method", "") == "bitnet") {
    layout_.ternary = read_ternary(quantization);
  } else {
    layout_.quantization = HubQuantization::read(quantization);
  }
  layout_.tokens = {
      .tokenizer_class = family.tokenizer_class, .bos = ids("bos_token_id"), .ends = ids("eos_token_id")};
  if (root.has("tokenizer_class") && !family.tokenizer_class.is_forced)
    layout_.tokens.tokenizer_class.usual = root.string("tokenizer_class");
  for (const auto& [key, names] :
       {std::pair("attention_bias", "blk.*.attn_*.bias"), std::pair("mlp_bias", "blk.*.ffn_*.bias")}) {
    if (config_.expects(key) && config_.flag(key)) allow_biases(names);
  }
}

Layout Conversion::run() {
  metadata().set_string("general.architecture", std::string(family_.architecture));
  refuse_variants();
  if (family_.convert == nullptr) {
    allow_biases("*");
    return layout_;
  }
  family_.convert(*this);
  const Json& given = config_.given();
  const Json& rotary = given["rope_parameters"];
  const Json* parts[] = {&given["rope_scaling"],
                         &rotary["full_attention"],
                         &rotary["sliding_attention"],
                         &rotary,
                         &given,
                         &root_};
  refuse_unknown_keys(root_, parts);
  if (layout_.ternary != Ternary::kNo) refuse_unknown_keys(root_, std::array{&root_["quantization_config"]});
  return layout_;
}

void Conversion::refuse_variants() const {
  constexpr std::string_view kOff[] = {"*=false", "*={}"};
  constexpr std::string_view kOn[] = {"*=true"};
  constexpr std::string_view kUsualWeights[] = {R"(*="model.safetensors")",
                                                R"(*="model.safetensors.index.json")"};
  for (const char* key :
       {"use_bidirectional_attention", "rope_interleaved", "add_cross_attention",
        "scale_attn_by_inverse_layer_idx", "per_layer_config", "attention_chunk_size", "pruned_heads"}) {
    if (!config_.expects(key)) refuse_set(config_.given(), {key}, kOff);
  }
  refuse_set(config_.given(), {"scale_attn_weights"}, kOn);
  if (family_.decoder != nullptr) {
    refuse_set(config_.given(), {"is_causal"}, kOn);
  } else {
    refuse_set(config_.given(), {"is_causal", "is_decoder"}, kOff);
  }
  refuse_set(root_, {"transformers_weights"}, kUsualWeights);
}

void Conversion::add_tensor(const std::string& name, const std::vector<float>& numbers) {
  const Shape shape = {std::ssize(numbers)};
  index_.tensors[name] = {shape, [tensor = encode_floats(numbers, shape)] { return tensor; }};
}

void Conversion::expect_activation(const char* key, const char* name) const {
  const auto plain = [](const std::string& spelled) {
    return spelled == "swish" ? "silu" : spelled == "gelu_new" ? "gelu_pytorch_tanh" : spelled;
  };
  if (plain(config_.given().string(key, name)) != plain(name)) config_.refuse(key);
}

Sizes Conversion::usual_sizes() const {
  return {config_.size("num_hidden_layers", Config::kMostLayers), config_.size("max_position_embeddings"),
          config_.size("hidden_size"), config_.size("intermediate_size"),
          config_.size("num_attention_heads")};
}

void Conversion::set_sizes(const Sizes& sizes) {
  layout_.layers = sizes.layers;
  layout_.head_size = sizes.width / sizes.heads;
  set_integer("block_count", sizes.layers);
  set_integer("context_length", sizes.context);
  set_integer("embedding_length", sizes.width);
  set_integer("feed_forward_length", sizes.feed_forward_width);
  set_integer("attention.head_count", sizes.heads);
}

void Conversion::convert_decoder_sizes(const char* epsilon_key) {
  set_sizes(usual_sizes());
  convert_heads(epsilon_key);
}

void Conversion::convert_heads(const char* epsilon_key) {
  if (config_.has("head_dim")) layout_.head_size = config_.size("head_dim");
  if (layout_.head_size < 2 || layout_.head_size > kLargestHead || layout_.head_size % 2 != 0) {
    fail(Fault::kInvalidFile, "a head's size must be even, and 2 to {}, but is {}", kLargestHead,
         layout_.head_size);
  }
  set_integer(
      "attention.head_count_kv",
      config_.size(config_.has("num_key_value_heads") ? "num_key_value_heads" : "num_attention_heads"));
  set_integer("attention.key_length", layout_.head_size);
  set_integer("attention.value_length", layout_.head_size);
  set_real("attention.layer_norm_rms_epsilon", config_.positive(epsilon_key, 1e-6));
}

void Conversion::convert_experts(const char* count_key) {
  // transformers takes this name for any family's key, and writes it for some.
  const bool is_renamed = config_.given().has("num_local_experts");
  set_integer("expert_count", config_.size(is_renamed ? "num_local_experts" : count_key));
  set_integer("expert_used_count", config_.size("num_experts_per_tok"));
  if (config_.expects("moe_intermediate_size"))
    set_integer("expert_feed_forward_length", config_.size("moe_intermediate_size"));
  if (config_.expects("norm_topk_prob"))
    metadata().set_flag(key_of("expert_weights_norm"), config_.flag("norm_topk_prob"));
}

void Conversion::convert_sigmoid_routing() {
  set_integer("expert_gating_func", kSigmoidGating);
  set_real("expert_weights_scale", config_.positive("routed_scaling_factor"));
  allow_biases("blk.*.exp_probs_b.bias");
  if (!config_.expects("n_group")) return;
  set_integer("expert_group_count", config_.size("n_group"));
  set_integer("expert_group_used_count", config_.size("topk_group"));
}

void Conversion::convert_dense_and_shared() {
  set_integer("expert_shared_count", config_.integer("n_shared_experts"));
  set_integer("leading_dense_block_count", config_.integer("first_k_dense_replace"));
  skip_layers(config_.integer(config_.has("num_mtp_layers") ? "num_mtp_layers" : "num_nextn_predict_layers"));
}

void Conversion::set_layer_flags(std::string_view name, FunctionRef<bool(int64_t)> holds) {
  const Tensor flags = Tensor::allocate(DType::kBool, {layout_.layers});
  for (int64_t layer = 0; layer < layout_.layers; ++layer) flags.bytes()[layer] = std::byte{holds(layer)};
  metadata().set(key_of(name), flags);
}

std::span<const Json> Conversion::layer_list(const char* key) const {
  const std::span<const Json> items = config_.given().items(key);
  if (config_.has(key) && std::ssize(items) != layout_.layers)
    fail(Fault::kInvalidFile, "\"{}\" lists {} of {} layers", key, items.size(), layout_.layers);
  return items;
}

std::vector<bool> Conversion::sliding_layers(FunctionRef<bool(int64_t)> slides) const {
  const bool is_listed = config_.expects("layer_types") && config_.has("layer_types");
  const auto types = is_listed ? layer_list("layer_types") : std::span<const Json>();
  const auto is_listed_as_sliding = [&](int64_t layer) {
    const std::string& type = types[layer].as_string("layer_types");
    if (type != "sliding_attention" && type != "full_attention") refuse_value("layer_types", types[layer]);
    return type == "sliding_attention";
  };

  std::vector<bool> sliding(layout_.layers);
  for (int64_t layer = 0; layer < layout_.layers; ++layer)
    sliding[layer] = is_listed ? is_listed_as_sliding(layer) : slides(layer);
  return sliding;
}

bool Conversion::convert_windows(int64_t window, FunctionRef<bool(int64_t)> slides) {
  if (window == 0) return false;
  const std::vector<bool> sliding = sliding_layers(slides);
  if (std::ranges::count(sliding, true) == 0) return false;
  set_integer("attention.sliding_window", window);
  metadata().set_integers(key_of("attention.sliding_layers"), Integers(sliding.begin(), sliding.end()));
  return true;
}

}  // namespace doppio::models
