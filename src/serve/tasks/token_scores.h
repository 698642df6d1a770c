// Tokens and their log probabilities, as JSON.
#pragma once

#include <doppio/language.hpp>

#include "formats/json.h"

namespace doppio::serve {

Json describe_bytes(std::string_view bytes);

// A token's bytes as valid text, which differs for different bytes.
std::string spell_token(std::string_view bytes);

// JSON has no infinity.
double finite_logprob(float logprob);

// As OpenAI's chat has them, and so Responses and Ollama.
Json describe_scores(const LanguageModel& model, const std::vector<TokenScore>& scores);

}  // namespace doppio::serve
