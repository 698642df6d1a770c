#include "models/adapters/adapter_config.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"

namespace doppio::models {
namespace {

constexpr double kPeftsDefault = 8;  // For both the rank and alpha.

// Those that are read here, those whose whole effect shows in the tensors, and those that only bear on
// training. PEFT gains features often, so any other key must be unset.
constexpr std::string_view kKnownKeys[] = {"alpha_pattern",
                                           "auto_mapping",
                                           "base_model_name_or_path",
                                           "bias",
                                           "ensure_weight_tying",
                                           "eva_config",
                                           "exclude_modules",
                                           "fan_in_fan_out",
                                           "inference_mode",
                                           "init_lora_weights",
                                           "layers_pattern",
                                           "layers_to_transform",
                                           "lora_alpha",
                                           "lora_dropout",
                                           "megatron_core",
                                           "peft_type",
                                           "peft_version",
                                           "qalora_group_size",
                                           "r",
                                           "rank_pattern",
                                           "revision",
                                           "runtime_config",
                                           "target_modules",
                                           "task_type",
                                           "use_rslora"};

constexpr std::string_view kUnsetValues[] = {"null", "false", "[]", "{}"};

// Others, such as PiSSA, also change the model's own weights.
constexpr std::string_view kPlainStarts[] = {"true", R"("gaussian")", R"("eva")", R"("orthogonal")"};

bool is_among(std::string_view word, std::span<const std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

const Json& expect_plain(const Json& root) {
  const std::string& type = root.string("peft_type");
  if (type != "LORA") fail(Fault::kUnsupported, "its peft_type is {}, but only LORA is supported", type);
  for (const auto& [key, value] : root.as_members("the file")) {
    const std::string spelled = value.serialize();
    if (is_among(spelled, kUnsetValues)) continue;
    if (!is_among(key, kKnownKeys)) fail(Fault::kUnsupported, "\"{}\" is set, which is not supported", key);
    if (key == "init_lora_weights" && !is_among(spelled, kPlainStarts)) {
      fail(Fault::kUnsupported,
           "\"init_lora_weights\" is {}, which is not supported; have PEFT save it as a plain LoRA", spelled);
    }
  }
  return root;
}

}  // namespace

AdapterConfig::Setting::Setting(const Json& root, const char* key, const char* patterns_key)
    : usual(root.real(key, kPeftsDefault)) {
  for (const auto& [pattern, value] : root.members(patterns_key))
    overrides.emplace_back(tokenizers::Pattern::expression(text(R"((^|\.)({})$)", pattern)),
                           value.as_real(pattern));
}

double AdapterConfig::Setting::of(const std::string& module) const {
  for (const auto& [pattern, value] : overrides) {
    bool matches = false;
    pattern.for_each_match(module, [&](size_t, size_t) { matches = true; });
    if (matches) return value;
  }
  return usual;
}

AdapterConfig::AdapterConfig(const Json& root)
    : ranks_(expect_plain(root), "r", "rank_pattern"),
      alphas_(root, "lora_alpha", "alpha_pattern"),
      is_stabilized_(root.flag("use_rslora", false)) {}

float AdapterConfig::scale_of(const std::string& module) const {
  constexpr double kLargest = 1e30;
  const double alpha = alphas_.of(module);
  if (!(std::abs(alpha) < kLargest)) fail(Fault::kInvalidFile, "its alpha cannot be {}", alpha);
  return static_cast<float>(alpha / (is_stabilized_ ? std::sqrt(rank_of(module)) : rank_of(module)));
}

std::string write_adapter_config(const AdapterRecipe& recipe, bool is_conv1d) {
  std::string modules;
  for (const std::string& module : recipe.modules)
    modules += (modules.empty() ? "" : ", ") + quote_json(module);
  return text(R"({{
  "peft_type": "LORA",
  "task_type": "CAUSAL_LM",
  "base_model_name_or_path": {},
  "r": {},
  "lora_alpha": {},
  "target_modules": [{}],
  "fan_in_fan_out": {}
}}
)",
              quote_json(recipe.base_model), recipe.rank, recipe.alpha, modules, is_conv1d);
}

}  // namespace doppio::models
