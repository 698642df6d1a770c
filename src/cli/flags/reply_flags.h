// What the flags of generate and chat say.
#pragma once

#include <doppio/doppio.hpp>

namespace doppio::cli {

struct ReplyRequest {
  LanguageOptions model;
  GenerationOptions generation;  // Without its sampling settings.
  PromptOptions prompt;
  Conversation opening;  // The system message, if there is one, or a conversation that is resumed.
  Turn question;         // The start of the user's first message: its images.
  bool is_json;

  // Adds the user's next message.
  void ask(Conversation& messages, const std::string& text) const;
};

ReplyRequest reply_request_from_flags();

// `options`, with the sampling settings whose flags were given.
GenerationOptions with_sampling_from_flags(GenerationOptions options);

std::vector<std::string_view> with_reply_flags(std::vector<std::string_view> flags);

// The first flag that was given and needs a chat template, or empty.
std::string_view find_conversation_flag();

}  // namespace doppio::cli
