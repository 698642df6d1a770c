// PEFT's adapter_config.json.
#pragma once

#include "formats/json.h"
#include "models/adapters/adapter.h"
#include "text/tokenizer/pattern.h"

namespace doppio::models {

class AdapterConfig {
 public:
  // Fails if it asks for more than plain or rank-stabilised LoRA.
  explicit AdapterConfig(const Json& root);

  double rank_of(const std::string& module) const { return ranks_.of(module); }
  float scale_of(const std::string& module) const;

 private:
  // A number that the first matching pattern overrides.
  struct Setting {
    Setting(const Json& root, const char* key, const char* patterns_key);
    double of(const std::string& module) const;

    double usual;
    std::vector<std::pair<tokenizers::Pattern, double>> overrides;
  };

  Setting ranks_;
  Setting alphas_;
  bool is_stabilized_;
};

// `is_conv1d` says that transformers stores the model's matrices transposed.
std::string write_adapter_config(const AdapterRecipe& recipe, bool is_conv1d);

}  // namespace doppio::models
