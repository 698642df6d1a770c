// Conversations to learn from, as data sets have them. docs/lora.md lists the forms.
#pragma once

#include "core/function_ref.h"
#include "text/chat/messages.h"

namespace doppio::tasks {

struct TrainingConversation {
  std::vector<chat::Message> messages = {};
  std::vector<bool> is_learnt = {};  // For each message.
  std::vector<chat::Tool> tools = {};
  std::string template_arguments = {};
  bool is_pair = false;  // A prompt and a completion that are plain texts.
};

// `contents` has a JSON object on each line, or is one array of them. Errors, those of `use` too, say which.
void read_conversations(std::string_view contents, FunctionRef<void(const TrainingConversation&)> use);

}  // namespace doppio::tasks
