// Reading a request to /v1/chat/completions or /v1/completions.
#pragma once

#include "serve/openai/openai.h"

namespace doppio::serve {

struct CompletionRequest {
  struct Prompt {
    Tokens tokens;
    std::string echo = {};  // What its choices start with.
    std::optional<doppio::Prompt> chat = {};
  };

  static CompletionRequest read(const Field& body, const Call& call, bool is_chat);

  // In all its choices, with their prompts.
  size_t most_tokens() const;

  const ServedModel& model;
  bool is_chat;
  GenerationOptions options = {};
  std::vector<Prompt> prompts = {};
  size_t choices_for_each = 1;
  bool streams = false;
  bool streams_usage = false;
};

uint64_t random_bits();

}  // namespace doppio::serve
