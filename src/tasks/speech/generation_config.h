// What a model's files say about its tokens, and the start of each window's text that follows from that.
#pragma once

#include <map>
#include <optional>

#include "formats/json.h"

namespace doppio::tasks::speech {

using Tokens = std::vector<int32_t>;

// It stands for a token that a file does not give, or a language that is yet to be detected.
constexpr int32_t kNoToken = -1;

struct GenerationConfig {
  // `settings` is generation_config.json or, if there is none, `config`, which is config.json.
  static GenerationConfig read(const Json& settings, const Json& config);

  // The start token, the language, the task and whether there are timestamps, as far as the model has them.
  // An empty `wanted_language` leaves it to the files, or else to detection.
  Tokens first_tokens(std::string wanted_language, bool translates, bool has_timestamps) const;

  // Empty if it is no language's.
  std::string language_of(int32_t token) const;

  int32_t first_timestamp() const { return no_timestamps == kNoToken ? INT32_MAX : no_timestamps + 1; }

  int64_t vocabulary = 0;
  int64_t context = 0;
  int32_t start = kNoToken;
  int32_t end = kNoToken;
  int32_t no_timestamps = kNoToken;
  std::map<std::string, int32_t> languages = {};  // By code.
  std::map<std::string, int32_t> tasks = {};
  Tokens forced = {};  // After the start.
  Tokens suppressed = {};
  Tokens suppressed_first = {};
  int64_t latest_first_timestamp = 0;
  int64_t max_length = 0;
  std::optional<int64_t> max_new_tokens = {};
  std::string language = {};
  std::string task = {};
  bool is_multilingual = true;
  bool always_has_timestamps = false;
};

}  // namespace doppio::tasks::speech
