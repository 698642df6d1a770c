// config.json's rotary settings as GGUF's keys and tensors.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "models/folder/conversion.h"

namespace doppio::models {
namespace {

double positive_or(const Json& object, std::string_view key, double fallback) {
  return object.has(key) ? as_positive(object[key], key) : fallback;
}

std::string rotary_type(const Json& rotary) {
  return rotary.string("rope_type", rotary.string("type", "default"));
}

class RotaryConversion {
 public:
  RotaryConversion(Conversion& conversion, const RotaryFeatures& features)
      : out_(conversion), config_(conversion.config()), features_(features) {}

  // transformers 4 has "rope_theta" and "rope_scaling"; 5 has "rope_parameters", perhaps for each layer type.
  void run() {
    const Json& given = config_.given();
    const Json& parameters = config_["rope_parameters"];
    const Json& local = parameters["sliding_attention"];
    const Json& global = parameters.has("full_attention") ? parameters["full_attention"] : parameters;
    const Json& rotary = given.members("rope_scaling").empty() ? global : given["rope_scaling"];
    rotary.as_members("rope_parameters");
    const double base = positive_or(
        rotary, "rope_theta", positive_or(global, "rope_theta", config_.positive(features_.base_key, 10000)));
    if (features_.local_base_key != nullptr) {
      if (rotary_type(local) != "default") refuse_value("sliding_attention", local);
      out_.set_real("rope.freq_base_swa",
                    positive_or(local, "rope_theta", config_.positive(features_.local_base_key, base)));
    } else if (!local.is_null()) {
      refuse_value("rope_parameters", parameters);
    }

    const double share =
        positive_or(rotary, "partial_rotary_factor", config_.positive("partial_rotary_factor", 1));
    if (share > 1 || (share < 1 && !features_.may_be_partial))
      fail(Fault::kUnsupported, "\"partial_rotary_factor\": {} is not supported", share);
    const auto length = static_cast<int64_t>(static_cast<double>(out_.layout().head_size) * share);
    out_.set_real("rope.freq_base", base);
    out_.set_integer("rope.dimension_count", length);
    convert_scaling(rotary, base, length);
  }

 private:
  void convert_scaling(const Json& rotary, double base, int64_t length) {
    const std::string type = rotary_type(rotary);
    if (features_.has_longrope)
      out_.set_integer("rope.scaling.original_context_length", original_context(rotary));
    if (type == "default") return;
    // LongRoPE once went by the other two names.
    if (features_.has_longrope && (type == "longrope" || type == "su" || type == "yarn"))
      return convert_longrope(rotary, length);
    if (features_.has_llama3_scaling && type == "llama3") return convert_llama3(rotary, base, length);
    if (type != "linear" && type != "yarn") {
      fail(Fault::kUnsupported, "the rotary scaling \"{}\" is not supported for {}", type,
           out_.root().string("model_type"));
    }
    const double factor = as_positive(rotary["factor"], "factor");
    out_.set_string("rope.scaling.type", type);
    out_.set_real("rope.scaling.factor", factor);
    if (type == "yarn") convert_yarn(rotary, factor);
  }

  int64_t original_context(const Json& rotary) const {
    constexpr const char* kKey = "original_max_position_embeddings";
    if (config_.given().has(kKey)) return config_.size(kKey);
    if (rotary.has(kKey)) return as_size(rotary[kKey], kKey);
    return config_.size(config_.has(kKey) ? kKey : "max_position_embeddings");
  }

  void convert_yarn(const Json& rotary, double factor) {
    if (factor < 1) refuse_value("rope_scaling", rotary);
    for (const char* key : {"beta_fast", "beta_slow"}) {
      if (rotary.real(key, 0) != 0)
        out_.set_real(text("rope.scaling.yarn_{}", key), as_positive(rotary[key], key));
    }
    out_.set_flag("rope.scaling.yarn_truncate", rotary.flag("truncate", true));
    out_.set_integer("rope.scaling.original_context_length", original_context(rotary));
    // GGUF's factor multiplies the one that YaRN implies; transformers' replaces it.
    const auto amplitude = [&](double share) { return 1 + 0.1 * share * std::log(factor); };
    const double share = rotary.real("mscale", 0);
    const double divisor_share = rotary.real("mscale_all_dim", 0);
    const double usual =
        share > 0 && divisor_share > 0 ? amplitude(share) / amplitude(divisor_share) : amplitude(1);
    const double wanted = positive_or(rotary, "attention_factor", usual);
    if (features_.scales_scores) {
      out_.set_real("rope.scaling.yarn_log_multiplier", 0.1 * divisor_share);
      out_.set_real("rope.scaling.yarn_amplitude", wanted);
    } else if (wanted != amplitude(1)) {
      out_.set_real("rope.scaling.attn_factor", wanted / amplitude(1));
    }
  }

  // Slow waves are stretched by the whole factor, fast ones not at all, and those between by a blend.
  void convert_llama3(const Json& rotary, double base, int64_t length) {
    const double factor = as_positive(rotary["factor"], "factor");
    const double low = as_positive(rotary["low_freq_factor"], "low_freq_factor");
    const double high = as_positive(rotary["high_freq_factor"], "high_freq_factor");
    if (high <= low) refuse_value("rope_scaling", rotary);
    const auto context = static_cast<double>(original_context(rotary));

    std::vector<float> divisors;
    for (int64_t index = 0; index < length; index += 2) {
      const double frequency = std::pow(base, -static_cast<double>(index) / static_cast<double>(length));
      const double turns = context * frequency / (2 * std::numbers::pi);
      const double blend = std::clamp((turns - low) / (high - low), 0.0, 1.0);
      divisors.push_back(static_cast<float>(1 / ((1 - blend) / factor + blend)));
    }
    out_.add_tensor("rope_freqs.weight", divisors);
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
      out_.add_tensor(name, divisors);
    }
    const auto original = static_cast<double>(original_context(rotary));
    const double factor = positive_or(
        rotary, "factor", static_cast<double>(config_.size("max_position_embeddings")) / original);
    const double implied = factor > 1 ? std::sqrt(1 + std::log(factor) / std::log(original)) : 1;
    out_.set_real("rope.scaling.attn_factor", positive_or(rotary, "attention_factor", implied));
  }

  Conversion& out_;
  const Config& config_;
  const RotaryFeatures& features_;
};

}  // namespace

void convert_rotary(Conversion& conversion, const RotaryFeatures& features) {
  RotaryConversion(conversion, features).run();
}

}  // namespace doppio::models
