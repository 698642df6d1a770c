// config.json as GGUF's keys.
#include <algorithm>
#include <charconv>
#include <cmath>
#include <numbers>

#include "llm/hugging_face/folder.h"
#include "llm/tokenizer/normalizers.h"

namespace doppio::llm::hugging_face {
namespace {

constexpr int64_t kMaxSize = INT32_MAX;
constexpr int64_t kMaxLayers = 4096;
constexpr int64_t kMaxHeadSize = 4096;

struct ModelType {
  std::string_view name;
  const char* architecture;
  const char* activation_key;
  const char* activation;
  TokenizerClass tokenizer_class;
  // What transformers assumes for a key that is left out. Sizes that every file states are not among them,
  // but every key about biases and sliding windows that the type has is.
  const char* defaults;
  const char* fixed_biases = "";
};

constexpr TokenizerClass kPlainTokenizer = {.is_forced = true};

constexpr ModelType kModelTypes[] = {
    {"llama",
     "llama",
     "hidden_act",
     "silu",
     {},
     R"({"max_position_embeddings":2048,"attention_bias":false,"mlp_bias":false})"},
    {"mistral", "llama", "hidden_act", "silu", kPlainTokenizer,
     R"({"max_position_embeddings":131072,"num_key_value_heads":8,"sliding_window":4096,"layer_types":null})"},
    {"qwen2",
     "qwen2",
     "hidden_act",
     "silu",
     {"Qwen2Tokenizer", true},
     R"({"max_position_embeddings":32768,"num_key_value_heads":32,"sliding_window":4096,"layer_types":null,
         "use_sliding_window":false,"max_window_layers":28})",
     "blk.*.attn_[qkv].bias"},
    {"qwen3",
     "qwen3",
     "hidden_act",
     "silu",
     {"Qwen2Tokenizer"},
     R"({"max_position_embeddings":32768,"num_key_value_heads":32,"sliding_window":4096,"layer_types":null,
         "use_sliding_window":false,"max_window_layers":28,"head_dim":128,"attention_bias":false})"},
    {"gemma2",
     "gemma2",
     "hidden_activation",
     "gelu_pytorch_tanh",
     {"GemmaTokenizer"},
     R"({"max_position_embeddings":8192,"num_attention_heads":8,"num_key_value_heads":4,"head_dim":256,
         "sliding_window":4096,"layer_types":null,"query_pre_attn_scalar":256,"tie_word_embeddings":true,
         "attn_logit_softcapping":50,"final_logit_softcapping":30,"attention_bias":false})"},
    {"gemma3_text",
     "gemma3",
     "hidden_activation",
     "gelu_pytorch_tanh",
     {"GemmaTokenizer"},
     R"({"max_position_embeddings":131072,"num_attention_heads":8,"num_key_value_heads":4,"head_dim":256,
         "sliding_window":4096,"layer_types":null,"sliding_window_pattern":6,"query_pre_attn_scalar":256,
         "tie_word_embeddings":true,"rope_theta":1000000,"attention_bias":false})"},
    {"phi3", "phi3", "hidden_act", "silu", kPlainTokenizer,
     R"({"max_position_embeddings":4096,"original_max_position_embeddings":4096,"rms_norm_eps":1e-5,
         "sliding_window":null})"},
    {"gpt2",
     "gpt2",
     "activation_function",
     "gelu_new",
     {"GPT2Tokenizer"},
     R"({"n_positions":1024,"tie_word_embeddings":true})",
     "*_*.bias"},
    {"bitnet",
     "bitnet-b1.58",
     "hidden_act",
     "relu2",
     {},
     R"({"max_position_embeddings":2048,"num_key_value_heads":5,"rms_norm_eps":1e-5,"rope_theta":500000,
         "attention_bias":false})"},
};

// For a file whose unknown keys may mean something.
constexpr std::string_view kHarmlessConfigKeys[] = {
    // Notes, and how transformers computes.
    "_*", "architectures", "auto_map", "model_type", "*_version", "transformers.js_config", "unsloth*",
    "*dtype", "use_cache", "*_implementation", "output_*", "return_dict", "chunk_size_feed_forward",
    "pretraining_tp", "reorder_and_upcast_attn", "is_llama_config",
    // Training, and other tasks.
    "*dropout", "*pdrop", "initializer_range", "gradient_checkpointing", "id2label", "label2id", "num_labels",
    "problem_type", "summary_*", "task_specific_params", "*_token_id", "*_token_index", "vision_config",
    "mm_*",
    // What is off, or follows from other keys and the tensors.
    "is_encoder_decoder=false", "*_bias=false", "use_mrope=false", "vocab_size", "n_ctx",
    "original_max_position_embeddings", "hidden_act", "sliding_window*", "layer_types", "max_window_layers",
    "modules_to_not_convert", "quantization_mode"};

const ModelType& find_model_type(const Json& root) {
  const std::string& name = root.string("model_type");
  std::string known;
  for (const ModelType& type : kModelTypes) {
    if (type.name == (name == "gemma3" ? "gemma3_text" : name)) return type;
    known.append(known.empty() ? "" : ", ").append(type.name);
  }
  fail(Fault::kUnsupported, "the model type \"{}\" is not supported; these are: {}", name, known);
}

[[noreturn]] void refuse(std::string_view key, const Json& value) {
  fail(Fault::kUnsupported, "\"{}\": {} is not supported", key, value.serialize());
}

int64_t as_size(const Json& value, std::string_view key, int64_t largest = kMaxSize) {
  const int64_t size = value.as_integer(key);
  if (size < 1 || size > largest)
    fail(Fault::kInvalidFile, "\"{}\" must be 1 to {}, but is {}", key, largest, size);
  return size;
}

double as_positive(const Json& value, std::string_view key) {
  const double number = value.as_real(key);
  if (number < 1e-30 || number > 1e30) fail(Fault::kInvalidFile, "\"{}\" cannot be {}", key, number);
  return number;
}

double positive_or(const Json& object, std::string_view key, double fallback) {
  return object.has(key) ? as_positive(object[key], key) : fallback;
}

Ternary read_quantization(const Json& settings) {
  if (settings.is_null()) return Ternary::kNo;
  if (settings.string("quant_method") != "bitnet") refuse("quant_method", settings["quant_method"]);
  if (settings.flag("use_rms_norm", false)) refuse("use_rms_norm", settings["use_rms_norm"]);
  if (settings.string("linear_class", "bitlinear") == "bitlinear") return Ternary::kOverScale;
  if (settings.string("linear_class") != "autobitlinear") refuse("linear_class", settings["linear_class"]);
  if (settings.string("quantization_mode", "offline") != "online") return Ternary::kTimesScale;
  for (const Json& module : settings.items("modules_to_not_convert")) {
    if (module.as_string("a module") != "lm_head") refuse("modules_to_not_convert", module);
  }
  return Ternary::kToRound;
}

class Conversion {
 public:
  Conversion(const Json& root, CheckpointIndex& index)
      : type_(find_model_type(root)),
        root_(root),
        config_(root.has("text_config") && root.string("model_type") != type_.name ? root["text_config"]
                                                                                   : root),
        defaults_(Json::parse(type_.defaults)),
        index_(index) {
    layout_.architecture = type_.architecture;
    layout_.is_tied = root.flag("tie_word_embeddings", flag("tie_word_embeddings"));
    layout_.tokenizer_class = type_.tokenizer_class;
    layout_.stated_tokenizer_class = root.string("tokenizer_class", type_.tokenizer_class.usual);
    layout_.ternary = read_quantization(root["quantization_config"]);
    layout_.bos_tokens = read_token_ids(root.has("bos_token_id") ? root : config_, "bos_token_id");
    layout_.end_tokens = read_token_ids(root.has("eos_token_id") ? root : config_, "eos_token_id");
  }

  Layout run() {
    index_.header.metadata.set_string("general.architecture", type_.architecture);
    refuse_variants();
    allow_biases();
    if (is("gpt2")) {
      convert_gpt2();
    } else {
      convert_sizes();
      convert_sliding_window();
      convert_rotary();
    }
    if (is("gemma2") || is("gemma3")) convert_gemma();
    if (is_from_later_transformers(root_) || has_own_code()) refuse_unknown_keys();
    return layout_;
  }

 private:
  bool is(std::string_view architecture) const { return type_.architecture == architecture; }

  // An explicit null means "none", not the default.
  const Json& get(std::string_view key) const {
    return config_.mentions(key) ? config_[key] : defaults_[key];
  }
  bool has(std::string_view key) const { return !get(key).is_null(); }
  bool flag(std::string_view key) const { return has(key) && get(key).as_flag(key); }
  int64_t size(std::string_view key, int64_t largest = kMaxSize) const {
    return as_size(get(key), key, largest);
  }

  double positive(std::string_view key, double fallback) const {
    return has(key) ? as_positive(get(key), key) : fallback;
  }

  std::string key_of(std::string_view name) const { return text("{}.{}", type_.architecture, name); }
  void set_integer(std::string_view name, int64_t value) {
    index_.header.metadata.set_integer(key_of(name), value);
  }
  void set_real(std::string_view name, double value) { index_.header.metadata.set_real(key_of(name), value); }

  void add_tensor(const char* name, const std::vector<float>& numbers) {
    const Shape shape = {std::ssize(numbers)};
    index_.tensors[name] = {shape, [tensor = encode_floats(numbers, shape)] { return tensor; }};
  }

  void refuse_variants() const {
    constexpr std::string_view kOff[] = {"*=false", "*={}"};
    constexpr std::string_view kOn[] = {"*=true"};
    constexpr std::string_view kUsualWeights[] = {R"(*="model.safetensors")",
                                                  R"(*="model.safetensors.index.json")"};
    refuse_set(config_,
               {"use_bidirectional_attention", "rope_interleaved", "add_cross_attention",
                "scale_attn_by_inverse_layer_idx", "per_layer_config", "attention_chunk_size"},
               kOff);
    refuse_set(config_, {"scale_attn_weights", "is_causal"}, kOn);
    refuse_set(root_, {"transformers_weights"}, kUsualWeights);
    const auto plain_name = [](const std::string& name) {
      return name == "swish" ? "silu" : name == "gelu_new" ? "gelu_pytorch_tanh" : name;
    };
    if (plain_name(config_.string(type_.activation_key, type_.activation)) != plain_name(type_.activation)) {
      refuse(type_.activation_key, get(type_.activation_key));
    }
  }

  // Whether the folder brings a class that is not transformers' own for the type.
  bool has_own_code() const {
    const std::string_view family = type_.name.substr(0, type_.name.find('_'));
    return root_.has("auto_map") && std::ranges::any_of(root_.items("architectures"), [&](const Json& name) {
             return !to_lower_case(name.as_string("architectures")).starts_with(family);
           });
  }

  void refuse_unknown_keys() const {
    const Json& rotary = config_["rope_parameters"];
    for (const Json* settings :
         {&root_["quantization_config"], &config_["rope_scaling"], &rotary["full_attention"],
          &rotary["sliding_attention"], &rotary, &config_, &root_}) {
      settings->refuse_unread(kHarmlessConfigKeys);
    }
  }

  void allow_biases() {
    layout_.biases = {type_.fixed_biases};
    for (const auto& [key, names] :
         {std::pair("attention_bias", "blk.*.attn_*.bias"), std::pair("mlp_bias", "blk.*.ffn_*.bias")}) {
      if (defaults_.mentions(key) && flag(key)) layout_.biases.emplace_back(names);
    }
  }

  void convert_gpt2() {
    // The name that other models use overrides GPT-2's own.
    const auto either = [&](const char* common, const char* own, int64_t largest = kMaxSize) {
      return size(has(common) ? common : own, largest);
    };
    const int64_t width = either("hidden_size", "n_embd");
    layout_.layers = either("num_hidden_layers", "n_layer", kMaxLayers);
    set_integer("block_count", layout_.layers);
    set_integer("context_length", either("max_position_embeddings", "n_positions"));
    set_integer("embedding_length", width);
    set_integer("feed_forward_length", has("n_inner") ? size("n_inner") : 4 * width);
    set_integer("attention.head_count", either("num_attention_heads", "n_head"));
    set_real("attention.layer_norm_epsilon", positive("layer_norm_epsilon", 1e-5));
  }

  void convert_sizes() {
    const int64_t heads = size("num_attention_heads");
    layout_.layers = size("num_hidden_layers", kMaxLayers);
    layout_.head_size = has("head_dim") ? size("head_dim") : size("hidden_size") / heads;
    if (layout_.head_size < 2 || layout_.head_size > kMaxHeadSize || layout_.head_size % 2 != 0) {
      fail(Fault::kInvalidFile, "a head's size must be even, and 2 to {}, but is {}", kMaxHeadSize,
           layout_.head_size);
    }
    set_integer("block_count", layout_.layers);
    set_integer("context_length", size("max_position_embeddings"));
    set_integer("embedding_length", size("hidden_size"));
    set_integer("feed_forward_length", size("intermediate_size"));
    set_integer("attention.head_count", heads);
    set_integer("attention.head_count_kv", has("num_key_value_heads") ? size("num_key_value_heads") : heads);
    set_integer("attention.key_length", layout_.head_size);
    set_integer("attention.value_length", layout_.head_size);
    set_real("attention.layer_norm_rms_epsilon", positive("rms_norm_eps", 1e-6));
  }

  bool slides(int64_t layer) const {
    if (defaults_.mentions("layer_types") && has("layer_types")) {
      const auto types = config_.items("layer_types");
      if (std::ssize(types) != layout_.layers) {
        fail(Fault::kInvalidFile, "\"layer_types\" lists {} of {} layers", types.size(), layout_.layers);
      }
      const std::string& type = types[layer].as_string("layer_types");
      if (type != "sliding_attention" && type != "full_attention") refuse("layer_types", types[layer]);
      return type == "sliding_attention";
    }
    if (is("gemma2")) return layer % 2 == 0;
    if (defaults_.mentions("sliding_window_pattern"))
      return (layer + 1) % size("sliding_window_pattern") != 0;
    return !defaults_.mentions("max_window_layers") ||
           layer >= config_.integer("max_window_layers", defaults_.integer("max_window_layers"));
  }

  void convert_sliding_window() {
    const bool can_slide = defaults_.mentions("use_sliding_window") ? flag("use_sliding_window")
                                                                    : defaults_.mentions("sliding_window");
    Integers sliding(layout_.layers);
    if (can_slide && has("sliding_window")) {
      for (int64_t layer = 0; layer < layout_.layers; ++layer) sliding[layer] = slides(layer) ? 1 : 0;
    }
    if (std::ranges::count(sliding, 1) == 0) {
      // Where the key is missing, llama.cpp assumes a window for these.
      if (is("phi3") || is("gemma2")) set_integer("attention.sliding_window", 0);
      return;
    }
    set_integer("attention.sliding_window", size("sliding_window"));
    index_.header.metadata.set_integers(key_of("attention.sliding_layers"), sliding);
  }

  void convert_gemma() {
    set_real("attention.scale",
             1 / std::sqrt(as_positive(get("query_pre_attn_scalar"), "query_pre_attn_scalar")));
    if (is("gemma3") && has("attn_logit_softcapping")) {
      refuse("attn_logit_softcapping", get("attn_logit_softcapping"));
    }
    if (is("gemma2")) set_real("attn_logit_softcapping", positive("attn_logit_softcapping", 0));
    set_real("final_logit_softcapping", positive("final_logit_softcapping", 0));
  }

  static std::string rotary_type(const Json& rotary) {
    return rotary.string("rope_type", rotary.string("type", "default"));
  }

  // transformers 4 has "rope_theta" and "rope_scaling"; 5 has "rope_parameters", perhaps for each layer type.
  void convert_rotary() {
    const Json& parameters = config_["rope_parameters"];
    const Json& local = parameters["sliding_attention"];
    if (is("gemma3")) {
      if (rotary_type(local) != "default") refuse("sliding_attention", local);
      set_real("rope.freq_base_swa",
               positive_or(local, "rope_theta", positive("rope_local_base_freq", 10000)));
    } else if (!local.is_null()) {
      refuse("rope_parameters", parameters);
    }

    const Json& global = parameters.has("full_attention") ? parameters["full_attention"] : parameters;
    const Json& rotary = config_.members("rope_scaling").empty() ? global : config_["rope_scaling"];
    rotary.as_members("rope_parameters");
    const double base =
        positive_or(rotary, "rope_theta", positive_or(global, "rope_theta", positive("rope_theta", 10000)));
    const double share = positive_or(rotary, "partial_rotary_factor", positive("partial_rotary_factor", 1));
    if (share > 1 || (share < 1 && !is("phi3"))) {
      fail(Fault::kUnsupported, "\"partial_rotary_factor\": {} is not supported", share);
    }
    const auto length = static_cast<int64_t>(static_cast<double>(layout_.head_size) * share);
    set_real("rope.freq_base", base);
    set_integer("rope.dimension_count", length);
    convert_scaling(rotary, base, length);
  }

  void convert_scaling(const Json& rotary, double base, int64_t length) {
    const std::string type = rotary_type(rotary);
    if (is("phi3")) set_integer("rope.scaling.original_context_length", original_context(rotary));
    if (type == "default") return;
    if (is("phi3") && (type == "longrope" || type == "su" || type == "yarn"))
      return convert_longrope(rotary, length);
    if (is("llama") && type == "llama3") return convert_llama3(rotary, base, length);
    if (type != "linear" && type != "yarn") {
      fail(Fault::kUnsupported, "the rotary scaling \"{}\" is not supported for {}", type, type_.name);
    }
    const double factor = as_positive(rotary["factor"], "factor");
    index_.header.metadata.set_string(key_of("rope.scaling.type"), type);
    set_real("rope.scaling.factor", factor);
    if (type == "yarn") convert_yarn(rotary, factor);
  }

  int64_t original_context(const Json& rotary) const {
    constexpr const char* kKey = "original_max_position_embeddings";
    if (config_.has(kKey)) return size(kKey);
    if (rotary.has(kKey)) return as_size(rotary[kKey], kKey);
    return size(has(kKey) ? kKey : "max_position_embeddings");
  }

  void convert_yarn(const Json& rotary, double factor) {
    if (rotary.real("beta_fast", 32) != 32 || rotary.real("beta_slow", 1) != 1 || factor < 1 ||
        !rotary.flag("truncate", true) || (rotary.has("mscale") && rotary.has("mscale_all_dim"))) {
      refuse("rope_scaling", rotary);
    }
    set_integer("rope.scaling.original_context_length", original_context(rotary));
    // GGUF's factor multiplies the one that YaRN implies; transformers' replaces it.
    const double implied = 1 + 0.1 * std::log(factor);
    if (rotary.has("attention_factor")) {
      set_real("rope.scaling.attn_factor", positive_or(rotary, "attention_factor", implied) / implied);
    }
  }

  // Slow waves are stretched by the whole factor, fast ones not at all, and those between by a blend.
  void convert_llama3(const Json& rotary, double base, int64_t length) {
    const double factor = as_positive(rotary["factor"], "factor");
    const double low = as_positive(rotary["low_freq_factor"], "low_freq_factor");
    const double high = as_positive(rotary["high_freq_factor"], "high_freq_factor");
    if (high <= low) refuse("rope_scaling", rotary);
    const auto context = static_cast<double>(original_context(rotary));

    std::vector<float> divisors;
    for (int64_t index = 0; index < length; index += 2) {
      const double frequency = std::pow(base, -static_cast<double>(index) / static_cast<double>(length));
      const double turns = context * frequency / (2 * std::numbers::pi);
      const double blend = std::clamp((turns - low) / (high - low), 0.0, 1.0);
      divisors.push_back(static_cast<float>(1 / ((1 - blend) / factor + blend)));
    }
    add_tensor("rope_freqs.weight", divisors);
  }

  void convert_longrope(const Json& rotary, int64_t length) {
    for (const auto& [key, name] : {std::pair("long_factor", "rope_factors_long.weight"),
                                    std::pair("short_factor", "rope_factors_short.weight")}) {
      std::vector<float> divisors;
      for (const Json& item : rotary.items(key))
        divisors.push_back(static_cast<float>(as_positive(item, key)));
      if (divisors.empty() || std::ssize(divisors) != length / 2) {
        fail(Fault::kInvalidFile, "\"{}\" must have {} numbers, but has {}", key, length / 2,
             divisors.size());
      }
      add_tensor(name, divisors);
    }
    const auto original = static_cast<double>(original_context(rotary));
    const double factor =
        positive_or(rotary, "factor", static_cast<double>(size("max_position_embeddings")) / original);
    const double implied = factor > 1 ? std::sqrt(1 + std::log(factor) / std::log(original)) : 1;
    set_real("rope.scaling.attn_factor", positive_or(rotary, "attention_factor", implied));
  }

  const ModelType& type_;
  const Json& root_;
  const Json& config_;  // The text model's.
  Json defaults_;
  CheckpointIndex& index_;
  Layout layout_;
};

}  // namespace

Integers read_token_ids(const Json& config, std::string_view key) {
  if (!config.has(key)) return {};
  if (!config[key].is_array()) return {config.integer(key)};
  Integers ids;
  for (const Json& item : config.items(key)) ids.push_back(item.as_integer(key));
  return ids;
}

bool is_from_later_transformers(const Json& root) {
  constexpr std::pair kFollowed(5, 27);
  if (!root["transformers_version"].is_string()) return false;
  const std::string& spelled = root.string("transformers_version");
  const char* end = spelled.data() + spelled.size();
  std::pair version(0, 0);
  const char* dot = std::from_chars(spelled.data(), end, version.first).ptr;
  if (dot != end) std::from_chars(dot + 1, end, version.second);
  return version > kFollowed;
}

void refuse_set(const Json& settings, std::initializer_list<std::string_view> keys, HarmlessKeys neutral) {
  for (const std::string_view key : keys) {
    if (settings.has(key)) expect_harmless("", key, settings[key].serialize(), neutral);
  }
}

Layout convert_config(Folder& folder, CheckpointIndex& index) {
  Layout layout;
  folder.use_json("config.json", [&](const Json& root) { layout = Conversion(root, index).run(); });
  return layout;
}

}  // namespace doppio::llm::hugging_face
