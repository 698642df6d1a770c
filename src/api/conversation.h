// doppio_conversation.
#pragma once

#include <doppio/conversation.h>

#include "tasks/conversation.h"

struct doppio_conversation {
  doppio::tasks::Conversation value;
};

namespace doppio::api {

chat::ReplyOptions resolve_reply(const doppio_prompt_options& given);

}  // namespace doppio::api
