// A conversation's messages, images and tools in a state's file.
#pragma once

#include "tasks/conversation.h"
#include "tasks/state/state_file.h"

namespace doppio::tasks::state {

// Sets the index's "messages" and "tools", and adds a section for each image.
void write_conversation(const Conversation& conversation, FileWriter& file, Json& index);

Conversation read_conversation(const FileReader& file);

}  // namespace doppio::tasks::state
