#include "models/config.h"

#include <algorithm>
#include <charconv>

#include "core/error.h"
#include "text/tokenizer/normalizers.h"

namespace doppio::models {
namespace {

// For a file whose unknown keys may mean something.
constexpr std::string_view kHarmlessConfigKeys[] = {
    // Notes, and how transformers computes.
    "_*", "architectures", "auto_map", "model_type", "*_version", "transformers.js_config", "unsloth*",
    "*dtype", "use_cache", "*_implementation", "output_*", "return_dict", "chunk_size_feed_forward",
    "pretraining_tp", "reorder_and_upcast_attn", "is_llama_config",
    // Training, and other tasks.
    "*dropout", "*pdrop", "gradient_checkpointing", "id2label", "label2id", "num_labels", "problem_type",
    "*dropout_prob", "type_vocab_size", "tie_weights_", "decoder_bias", "sparse_pred*",
    "deterministic_flash_attn", "reference_compile", "repad_logits_with_grad", "initializer_*",
    "finetuning_task", "sentence_transformers", "sbert_*", "tokenizer_class", "summary_*",
    "task_specific_params", "*_token_id", "*_token_index", "text_config*", "vision_config*", "projection_dim",
    "logit_scale_init_value", "layerscale_value", "drop_path_rate", "use_mask_token", "encoder_stride",
    "out_features", "out_indices", "stage_names", "apply_layernorm", "reshape_hidden_states", "mm_*",
    "router_aux_loss_coef", "router_jitter_noise", "time_step_m*", "time_step_floor",
    "rescale_prenorm_residual", "use_mamba_kernels", "chunk_size", "num_logits_to_keep", "residual_in_fp32",
    "moe_shared_expert_overlap", "mtp_*", "num_nextn_predict_layers", "mrope_*", "spatial_merge_size",
    "vision_feature_layer", "*projector_*", "decoder_sparse_step", "mlp_only_layers", "full_attn_idxs",
    "expand", "n_shared_experts", "max_position_embeddings",
    // What is off, or follows from other keys and the tensors.
    "is_encoder_decoder=false", "is_decoder=false", "*_bias=false", "use_mrope=false", "vocab_size", "n_ctx",
    "original_max_position_embeddings", "hidden_act", "sliding_window*", "layer_types", "max_window_layers",
    "modules_to_not_convert", "quantization_mode"};

// Whether the folder brings a class that is not transformers' own for the type.
bool has_own_code(const Json& root) {
  std::string family = root.string("model_type").substr(0, root.string("model_type").find('_'));
  std::erase(family, '-');
  return root.has("auto_map") && std::ranges::any_of(root.items("architectures"), [&](const Json& name) {
           return !tokenizers::to_lower_case(name.as_string("architectures")).starts_with(family);
         });
}

}  // namespace

int64_t Config::size(std::string_view key, int64_t largest) const {
  return as_size((*this)[key], key, largest);
}
double Config::positive(std::string_view key) const { return as_positive((*this)[key], key); }
void Config::refuse(std::string_view key) const { refuse_value(key, (*this)[key]); }

void Config::expect_default(std::string_view key) const {
  if (has(key) && (*this)[key].serialize() != defaults_[key].serialize()) refuse(key);
}

int64_t as_size(const Json& value, std::string_view key, int64_t largest) {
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

void refuse_value(std::string_view key, const Json& value) {
  fail(Fault::kUnsupported, "\"{}\": {} is not supported", key, value.serialize());
}

Integers read_token_ids(const Json& config, std::string_view key) {
  if (!config.has(key)) return {};
  if (!config[key].is_array()) return {config.integer(key)};
  Integers ids;
  for (const Json& item : config.items(key)) ids.push_back(item.as_integer(key));
  return ids;
}

bool has_class(const Json& root, std::string_view ending) {
  return std::ranges::any_of(root.items("architectures"), [&](const Json& name) {
    return name.as_string("architectures").ends_with(ending);
  });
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

void refuse_unknown_keys(const Json& root, std::span<const Json* const> parts) {
  if (!is_from_later_transformers(root) && !has_own_code(root)) return;
  for (const Json* part : parts) refuse_unread_keys(*part);
}

void refuse_unread_keys(const Json& part) { part.refuse_unread(kHarmlessConfigKeys); }

}  // namespace doppio::models
