// What a model wants of sound, as its published files say.
#pragma once

#include <optional>
#include <string>

#include "formats/json.h"
#include "media/log_mel.h"

namespace doppio::media {

// Rejects a rate that no recording has.
int checked_sample_rate(int64_t rate);

struct AudioRecipe {
  // From transformers' preprocessor_config.json.
  static AudioRecipe from_transformers(const Json& config);

  int sample_rate = 0;
  bool normalizes = false;  // To a mean of 0 and a variance of 1.
  std::optional<LogMel> spectrogram = {};
  std::string unsupported = {};  // Names a setting that is not obeyed.
};

}  // namespace doppio::media
