#include "models/suggested_sampling.h"

#include "core/error.h"

namespace doppio::models {
namespace {

constexpr double kMostTokens = INT32_MAX;
constexpr const char* kTemperatureKey = "general.sampling.temp";
constexpr const char* kPenaltyWindowKey = "general.sampling.penalty_last_n";

struct SamplingKey {
  const char* key;
  const char* folder_key;
  std::optional<double> SuggestedSampling::*
      member;  // Null for a method that doppio lacks, which 0 turns off.
  double lowest;
  double highest;
};

constexpr SamplingKey kSamplingKeys[] = {
    {kTemperatureKey, "temperature", &SuggestedSampling::temperature, 0, 1000},
    {"general.sampling.top_k", "top_k", &SuggestedSampling::top_k, -1, kMostTokens},
    {"general.sampling.top_p", "top_p", &SuggestedSampling::top_p, 1e-9, 1},
    {"general.sampling.min_p", "min_p", &SuggestedSampling::min_p, 0, 1},
    {"general.sampling.penalty_repeat", "repetition_penalty", &SuggestedSampling::repeat_penalty, 0.01, 100},
    {kPenaltyWindowKey, nullptr, &SuggestedSampling::penalty_window, -1, kMostTokens},
    {"general.sampling.mirostat", nullptr, nullptr, 0, 0},
    {"general.sampling.xtc_probability", nullptr, nullptr, 0, 0}};

}  // namespace

SuggestedSampling SuggestedSampling::read(const gguf::Metadata& metadata,
                                          const std::function<void(const std::string&)>& notice) {
  SuggestedSampling result;
  for (const SamplingKey& row : kSamplingKeys) {
    if (!metadata.has(row.key)) continue;
    try {
      const double value = metadata.real(row.key);
      if (!(value >= row.lowest && value <= row.highest)) reject("{} is {}", row.key, value);
      if (row.member != nullptr) result.*row.member = value;
    } catch (const Error& error) {
      if (notice) notice(text("a suggestion for sampling is not followed: {}", error.what()));
    }
  }
  if (result.top_k == -1) result.top_k = 0;
  if (result.penalty_window == -1) result.penalty_window = kMostTokens;
  if (result.penalty_window == 0) {
    result.penalty_window.reset();
    result.repeat_penalty = 1;
  }
  return result;
}

void convert_suggested_sampling(const Json& settings, gguf::Metadata& metadata) {
  for (const SamplingKey& row : kSamplingKeys) {
    if (row.folder_key == nullptr || !settings[row.folder_key].is_number()) continue;
    if (row.highest == kMostTokens && settings[row.folder_key].is_integer()) {
      metadata.set_integer(row.key, settings.integer(row.folder_key));
    } else {
      metadata.set_real(row.key, settings.real(row.folder_key));
    }
  }
  if (settings["do_sample"].is_flag()) {
    metadata.set_real(kTemperatureKey,
                      settings.flag("do_sample", false) ? metadata.real(kTemperatureKey, 1) : 0);
  }

  // transformers penalises every earlier token.
  const std::string context = metadata.string("general.architecture") + ".context_length";
  if (settings["repetition_penalty"].is_number() && metadata.has(context))
    metadata.set_integer(kPenaltyWindowKey, metadata.integer(context));
}

}  // namespace doppio::models
