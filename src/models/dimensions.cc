#include "models/dimensions.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"

namespace doppio::models {
namespace {

// Kernels give every code whole bits and every sub-scale a byte, and may pad rows. Allocators round up too.
uint64_t packed_bytes_of(const EncodedTensor& tensor) {
  constexpr int64_t kRowMultiple = 128;
  const EncodingInfo& info = info_of(tensor.encoding);
  const int64_t scale_bytes = std::max<int64_t>(2, static_cast<int64_t>(element_size(info.scale_type)));
  const int64_t terms =
      (scale_bytes + info.sub_scale_count()) * (info.has_minimum || info.has_zero_point ? 2 : 1);
  const int64_t block_bytes = info.is_float() || info.grid != nullptr
                                  ? info.block_bytes
                                  : info.planes * (terms + info.block_size * info.bits / 8);
  const int64_t blocks =
      tensor.bytes.shape()[0] * ceil_div(round_up(tensor.shape.back(), kRowMultiple), info.block_size);
  return blocks * block_bytes + blocks * block_bytes / 16;
}

}  // namespace

int64_t Settings::checked_size(std::string_view key, int64_t value) const {
  constexpr int64_t kLargest = int64_t{1} << 24;
  if (value < 1 || value > kLargest) {
    fail(Fault::kInvalidFile, "{} must be from 1 to {}, but is {}", full(key), kLargest, value);
  }
  return value;
}

int64_t Settings::size(std::string_view key) const { return checked_size(key, metadata_.integer(full(key))); }

Integers Settings::layer_list(std::string_view key, int64_t layers) const {
  Integers listed = metadata_.integers(full(key));
  if (std::ssize(listed) == layers + count("nextn_predict_layers")) listed.resize(layers);
  if (std::ssize(listed) != layers) {
    fail(Fault::kInvalidFile, "{} has {} entries for {} layers", full(key), listed.size(), layers);
  }
  return listed;
}

Integers Settings::layer_sizes(std::string_view key, int64_t layers) const {
  if (!metadata_.is_array(full(key))) return Integers(layers, size(key));
  Integers sizes = layer_list(key, layers);
  for (const int64_t value : sizes) checked_size(key, value != 0 ? value : 1);
  return sizes;
}

float Settings::real(std::string_view key) const {
  constexpr double kLargest = 1e30;
  const double value = metadata_.real(full(key));
  if (!(value >= 0 && value <= kLargest)) fail(Fault::kInvalidFile, "{} cannot be {}", full(key), value);
  return static_cast<float>(value);
}

std::vector<bool> Settings::layer_pattern(std::string_view key, int64_t layers, int64_t period) const {
  if (metadata_.is_array(full(key))) {
    const Integers listed = layer_list(key, layers);
    return {listed.begin(), listed.end()};
  }
  period = metadata_.integer(full(key), period);
  std::vector<bool> chosen(layers);
  for (int64_t layer = 0; layer < layers; ++layer) chosen[layer] = period <= 0 || (layer + 1) % period != 0;
  return chosen;
}

void Settings::refuse_unread() const {
  constexpr std::string_view kHarmless[] = {
      // What is read wherever it applies.
      "attention.layer_norm_*epsilon", "attention.sliding_window=0", "attention.sliding_window_pattern",
      "rope.scaling.original_context_length", "rope.scaling.yarn_beta_*", "rope.scaling.yarn_attn_factor",
      "rope.scaling.yarn_truncate",
      // Notes, and what is for images and embeddings.
      "vocab_size", "tensor_data_layout", "rope.scaling.finetuned", "vision.*", "mm.*", "mm_tokens_per_image",
      "rope.mrope_section", "pooling_type", "classifier.*",
      // What the tensors say too.
      "attention.recurrent_layers", "full_attention_interval", "leading_dense_block_count",
      "expert_shared_count", "expert_shared_feed_forward_length",
      // What is off.
      "attention.causal=true", "attention.clamp_kqv=0", "attention.max_alibi_bias=0", "expert_*count=0",
      "use_parallel_residual=false", "*_softcapping=0", "embedding_scale=1", "logit_scale=1",
      "residual_scale=1", "rope.scaling.yarn_log_multiplier=0", "rope.scaling.yarn_ext_factor=1",
      "rope.scaling.extrapolation_factor=1"};
  metadata_.refuse_unread(full(""), kHarmless);

  // Any tool may keep notes under a name of its own, but llama.cpp computes with these.
  for (const char* prefix : {"adapter.", "prism.", "xielu."}) metadata_.refuse_unread(prefix, {});
}

void stop_test_time_training(Checkpoint& checkpoint) {
  const Settings settings(checkpoint);
  if (std::ranges::none_of(kTttRates, [&](std::string_view key) { return settings.has(key); }))
    reject("test-time training cannot be turned off, since no layer of it learns as it reads");
  for (const std::string_view key : kTttRates) {
    if (settings.has(key)) checkpoint.metadata.set_real(settings.full(key), 0);
  }
}

GatedRecurrence read_recurrence(const Settings& settings, GatedRecurrence kind) {
  kind.heads = settings.size("ssm.time_step_rank");
  kind.groups = settings.size("ssm.group_count");
  kind.key_depth = settings.size("ssm.state_size");
  kind.value_depth = settings.size("ssm.inner_size") / kind.heads;
  kind.check();
  return kind;
}

Dimensions Dimensions::read(const Checkpoint& checkpoint) {
  const Settings settings(checkpoint);
  const auto embedding = checkpoint.tensors.find("token_embd.weight");
  if (embedding == checkpoint.tensors.end() || embedding->second.shape.size() != 2 ||
      embedding->second.shape[0] < 1) {
    fail(Fault::kInvalidFile, "it has no matrix token_embd.weight");
  }

  // Layers that predict further tokens come last.
  const int64_t layers = settings.size("block_count") - settings.count("nextn_predict_layers");
  if (layers < 1) fail(Fault::kInvalidFile, "it has only layers that predict further tokens");
  if (layers > std::ssize(checkpoint.tensors)) {
    fail(Fault::kInvalidFile, "it has {} tensors for {} layers", checkpoint.tensors.size(), layers);
  }
  const int64_t width = settings.size("embedding_length");
  const int64_t expert_width = settings.count("expert_feed_forward_length");
  const Integers hidden = expert_width != 0 && !settings.has("feed_forward_length")
                              ? Integers(layers)
                              : settings.layer_sizes("feed_forward_length", layers);
  const Integers heads = settings.layer_sizes("attention.head_count", layers);
  const Integers kv_heads = settings.has("attention.head_count_kv")
                                ? settings.layer_sizes("attention.head_count_kv", layers)
                                : heads;
  const int64_t context = settings.size("context_length");
  const bool has_two_ranges = checkpoint.tensors.contains("rope_factors_long.weight");
  Dimensions sizes{
      layers,
      width,
      std::ranges::max(hidden),
      std::ranges::max(heads),
      std::ranges::max(kv_heads),
      settings.size("attention.key_length", std::max<int64_t>(width / std::max<int64_t>(heads[0], 1), 1)),
      embedding->second.shape[0],
      context,
      has_two_ranges ? settings.size("rope.scaling.original_context_length") : context};
  const int64_t local_depth = settings.size("attention.key_length_swa", sizes.head_depth);
  const std::vector<bool> slides = local_depth != sizes.head_depth
                                       ? settings.layer_pattern("attention.sliding_window_pattern", layers, 0)
                                       : std::vector<bool>(layers);
  for (int64_t layer = 0; layer < layers; ++layer)
    sizes.by_layer.push_back(
        {hidden[layer], heads[layer], kv_heads[layer], slides[layer] ? local_depth : sizes.head_depth});
  sizes.mixer_floats = settings.count("expert_used_count") *
                           (2 * width + (expert_width != 0 ? expert_width : sizes.feed_forward_width)) +
                       4 * settings.count("ssm.inner_size") + 3 * settings.count("ttt.bit_state_size") +
                       3 * sizes.heads * settings.count("attention.kv_lora_rank") +
                       6 * width * settings.count("hyper_connection.count") +
                       2 * layers * settings.count("embedding_length_per_layer_input");
  const int64_t value_depth = settings.size("attention.kv_lora_rank", sizes.head_depth);
  if (settings.size("attention.value_length", value_depth) != value_depth ||
      settings.size("attention.value_length_swa", local_depth) != local_depth) {
    fail(Fault::kUnsupported, "keys and values of different lengths are not supported");
  }
  sizes.used_share_of_experts = static_cast<double>(settings.count("expert_used_count")) /
                                static_cast<double>(std::max<int64_t>(settings.count("expert_count"), 1));
  const bool has_ngrams = settings.has("ple.ngram_size");
  for (const auto& [name, tensor] : checkpoint.tensors) {
    sizes.parameter_count += element_count(tensor.shape);
    sizes.weight_bytes += tensor.bytes.byte_count();
    if (name.find("_exps.") != std::string::npos) sizes.expert_bytes += tensor.bytes.byte_count();
    const bool stays_in_file = has_ngrams && name.find("per_layer_token_embd") != std::string::npos;
    if (!stays_in_file) sizes.packed_bytes += packed_bytes_of(tensor);
  }
  if (checkpoint.projector) {
    for (const auto& entry : checkpoint.projector->tensors)
      sizes.encoder_bytes += packed_bytes_of(entry.second);
  }
  return sizes;
}

}  // namespace doppio::models
