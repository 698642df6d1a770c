// What the requests of OpenAI's API have in common.
#pragma once

#include "serve/call.h"
#include "serve/field.h"

namespace doppio::serve {

// The model that `name` names, which must suit: `kind` says what does. It may be missing if just one suits.
const ServedModel& choose_model(const Models& models, const Field& name, bool (*suits)(const ServedModel&),
                                const char* kind);

// The bounds on one text's tokens.
struct TextLimits {
  size_t most_tokens;
  size_t vocabulary_size;
};

// These refuse a text that is too long. The first needs no tokeniser, whose time a huge text would waste.
void check_bytes(const Field& text, size_t count, const TextLimits& limits);
void check_tokens(const Field& text, size_t count, const TextLimits& limits);

// A string, a list of token ids, or a list of up to `most` of either.
std::vector<Field> split_texts(const Field& texts, size_t most);
Tokens read_text(const Field& text, const TextLimits& limits,
                 const std::function<Tokens(std::string_view)>& encode);

}  // namespace doppio::serve
