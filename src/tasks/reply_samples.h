// From a conversation to samples in which only the assistant's replies are predicted.
//
// Each reply is learnt after the very prompt that the model would be given for it. Replies share a sample as
// long as one's prompt starts with all that came before. A template that rewrites earlier turns, as in
// dropping their reasoning, so gives several samples.
#pragma once

#include "tasks/training_conversations.h"
#include "text/chat/chat_template.h"

namespace doppio::tasks {

struct ReplySample {
  std::vector<int32_t> tokens = {};
  std::vector<bool> is_learnt = {};  // For each token.
};

// Without a template, only a pair of texts can be learnt.
std::vector<ReplySample> cut_replies(const TrainingConversation& conversation,
                                     const tokenizers::Tokenizer& tokenizer,
                                     const std::optional<chat::ChatTemplate>& chat_template);

}  // namespace doppio::tasks
