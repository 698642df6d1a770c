// Reading a request's texts as tokens, within a model's limits.
#pragma once

#include "serve/call.h"

namespace doppio::serve {

// The bounds on one text's tokens.
struct TextLimits {
  static TextLimits of(const LanguageModel& model) {
    return {model.info().context, model.info().vocabulary_size};
  }

  // A text that is only tokenised may be longer than the context.
  static TextLimits for_counting(const LanguageModel& model);

  size_t most_tokens;
  size_t vocabulary_size;
};

// These refuse a text that is too long. The first needs no tokeniser, whose time a huge text would waste.
void check_bytes(const Field& text, size_t count, const TextLimits& limits);
void check_tokens(const Field& text, size_t count, const TextLimits& limits);

Tokens read_tokens(const Field& list, size_t vocabulary_size);

// A string, a list of token ids, or a list of up to `most` of either.
std::vector<Field> split_texts(const Field& texts, size_t most);
Tokens read_text(const Field& text, const TextLimits& limits,
                 const std::function<Tokens(std::string_view)>& encode);

// A language model's prompt, without a chat template. With a suffix, it asks for the text between the two.
Tokens read_prompt(const Call& call, const LanguageModel& model, const Field& text, const Field& suffix);

}  // namespace doppio::serve
