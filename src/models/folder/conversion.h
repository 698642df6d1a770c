// Presenting a hub folder as the GGUF file that it converts to.
#pragma once

#include "hub/folder.h"
#include "models/checkpoint_index.h"
#include "models/config.h"
#include "models/family.h"
#include "models/folder/quantization.h"
#include "text/tokenizer/conversion.h"

namespace doppio::models {

// How BitNet's matrices are stored.
enum class Ternary {
  kNo,
  kToRound,     // As they were trained, to be rounded on loading.
  kTimesScale,  // Packed, with a weight_scale that multiplies.
  kOverScale,   // Packed, with one that divides.
};

// What config.json says about the other files.
struct Layout {
  int64_t layers = 0;
  int64_t skipped_layers = 0;     // After those. They predict further tokens.
  bool keeps_draft_head = false;  // Which is the first of them.
  int64_t head_size = 0;
  bool is_tied = false;
  bool lists_key_heads = false;     // For each layer, since some have no attention.
  std::vector<std::string> biases;  // Patterns of the names that may have one.
  Ternary ternary = Ternary::kNo;
  HubQuantization quantization;
  tokenizers::ModelTokens tokens;

  bool allows_bias(const std::string& name) const;
};

struct Sizes {
  int64_t layers;
  int64_t context;
  int64_t width;
  int64_t feed_forward_width;
  int64_t heads;
};

// What a family's `convert` works with. The keys that it sets are named without the architecture's prefix.
class Conversion {
 public:
  Conversion(const Json& root, const Family& family, CheckpointIndex& index);

  const Json& root() const { return root_; }
  const Config& config() const { return config_; }
  const Layout& layout() const { return layout_; }

  // Calls the family's function, and refuses what that has not obeyed.
  Layout run();

  void set_integer(std::string_view name, int64_t value) { metadata().set_integer(key_of(name), value); }
  void set_real(std::string_view name, double value) { metadata().set_real(key_of(name), value); }
  void set_flag(std::string_view name, bool value) { metadata().set_flag(key_of(name), value); }
  void set_string(std::string_view name, std::string value) {
    metadata().set_string(key_of(name), std::move(value));
  }
  void set_integers(std::string_view name, const Integers& values) {
    metadata().set_integers(key_of(name), values);
  }
  Integers integers(std::string_view name) { return metadata().integers(key_of(name)); }
  void set_layer_flags(std::string_view name, FunctionRef<bool(int64_t layer)> holds);
  void add_tensor(const std::string& name, const std::vector<float>& numbers);

  // The layers' biases are allowed already as "attention_bias" and "mlp_bias" say, if the family has those
  // keys.
  void allow_biases(const char* pattern) { layout_.biases.emplace_back(pattern); }

  // These set the Layout's fields.
  void skip_layers(int64_t count) { layout_.skipped_layers = count; }
  void tie_embeddings(bool is_tied) { layout_.is_tied = is_tied; }
  void set_head_size(int64_t size) { layout_.head_size = size; }
  void list_key_heads() { layout_.lists_key_heads = true; }

  // A list with an entry for each layer, or nothing.
  std::span<const Json> layer_list(const char* key) const;

  // Fails if the key names another activation than this one.
  void expect_activation(const char* key, const char* name) const;

  Sizes usual_sizes() const;
  void set_sizes(const Sizes& sizes);

  // The usual sizes, then convert_heads().
  void convert_decoder_sizes(const char* epsilon_key = "rms_norm_eps");

  // The heads' sizes, and the RMS norms' epsilon.
  void convert_heads(const char* epsilon_key);

  // The experts' sizes, and "norm_topk_prob" if the family has it. The others are for DeepSeek's routing, and
  // for its dense layers, shared experts and layers that predict further tokens.
  void convert_experts(const char* count_key);
  void convert_sigmoid_routing();
  void convert_dense_and_shared();

  // The layers that "layer_types" lists as sliding, or else those for which `slides` holds.
  std::vector<bool> sliding_layers(FunctionRef<bool(int64_t layer)> slides) const;

  // Gives those a window. A window of 0 is none. Returns whether any has one.
  bool convert_windows(int64_t window, FunctionRef<bool(int64_t layer)> slides);

  // "sliding_window", or 0.
  int64_t usual_window() const { return config_.has("sliding_window") ? config_.size("sliding_window") : 0; }

 private:
  gguf::Metadata& metadata() { return index_.header.metadata; }
  std::string key_of(std::string_view name) const { return text("{}.{}", family_.architecture, name); }
  void refuse_variants() const;

  const Family& family_;
  const Json& root_;
  Config config_;
  CheckpointIndex& index_;
  Layout layout_;
};

// What a family's rotation has beyond linear and YaRN scaling.
struct RotaryFeatures {
  bool has_llama3_scaling = false;
  bool has_longrope = false;
  bool may_be_partial = false;
  bool scales_scores = false;            // By YaRN's "mscale_all_dim".
  const char* base_key = "rope_theta";   // As transformers 4 has it.
  const char* local_base_key = nullptr;  // Likewise, if the layers with a window have a base of their own.
};

void convert_rotary(Conversion& conversion, const RotaryFeatures& features = {});

// Also sets `layout.tokens.rows`.
void convert_weights(hub::Folder& folder, const Family& family, Layout& layout, CheckpointIndex& index);

// Reads generation_config.json, or else the same keys in config.json. It may replace `tokens.ends`.
void convert_generation_config(hub::Folder& folder, tokenizers::ModelTokens& tokens,
                               gguf::Metadata& metadata);

}  // namespace doppio::models
