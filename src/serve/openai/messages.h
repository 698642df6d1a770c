// Reading the messages of a chat, with their images.
#pragma once

#include "serve/openai/openai.h"

namespace doppio::serve {

// It runs the model's image encoder, if there are images.
Prompt read_messages(const Field& messages, const Call& call, const LanguageModel& model,
                     const TextLimits& limits, const std::string& cache_key);

}  // namespace doppio::serve
