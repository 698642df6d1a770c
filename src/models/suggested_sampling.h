// How a model's makers suggest that its tokens be chosen.
#pragma once

#include <optional>

#include "formats/gguf/metadata.h"
#include "formats/json.h"

namespace doppio::models {

struct SuggestedSampling {
  std::optional<double> temperature;
  std::optional<double> top_k;
  std::optional<double> top_p;
  std::optional<double> min_p;
  std::optional<double> repeat_penalty;
  std::optional<double> penalty_window;

  // `notice`, which may be empty, hears of each suggestion that cannot be followed.
  static SuggestedSampling read(const gguf::Metadata& metadata,
                                const std::function<void(const std::string&)>& notice);
};

// From generation_config.json to GGUF's keys.
void convert_suggested_sampling(const Json& settings, gguf::Metadata& metadata);

}  // namespace doppio::models
