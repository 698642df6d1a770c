// Choosing one window's tokens, and cutting them into segments, as transformers does.
#pragma once

#include "tasks/speech/generation_config.h"
#include "tasks/speech/network.h"

namespace doppio::tasks::speech {

int32_t detect_language(Decoding& decoding, const GenerationConfig& config);

// The tokens after `prompt`, without the end token, up to `max_length` in all.
Tokens search(Decoding& decoding, const GenerationConfig& config, Tokens prompt, int64_t max_length,
              bool has_timestamps);

// Times count timestamp tokens, from the window's start.
struct Stretch {
  std::span<const int32_t> tokens;
  int64_t start;
  std::optional<int64_t> end;  // Without one, it lasts as long as the window.
};

struct Cut {
  std::vector<Stretch> stretches;
  std::optional<int64_t> resumption;  // Where the next window starts, if speech goes on past this one's end.
};

Cut cut_at_timestamps(std::span<const int32_t> tokens, int32_t first_timestamp);

}  // namespace doppio::tasks::speech
