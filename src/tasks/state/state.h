// Saving a conversation with what the model has computed of it, and resuming it in another process.
//
// The file holds what the next prompt would share with the cache, and loading puts that back. So that prompt
// shares the same tokens, and computes the same rest, as if the process had never ended.
#pragma once

#include "tasks/conversation.h"

namespace doppio::tasks::state {

struct State {
  Conversation conversation;
  std::vector<int32_t> tokens;  // Of a text that was saved without a conversation.
  int64_t cached_tokens = 0;
};

// Errors name the path.
void save_conversation(const ChatModel& model, const Conversation& conversation,
                       const chat::ReplyOptions& reply, const std::string& cache_key,
                       const RunOptions& options, const std::string& path);
void save_tokens(const ChatModel& model, std::vector<int32_t> tokens, const std::string& cache_key,
                 const RunOptions& options, const std::string& path);

// Errors do not name the file. A cache that cannot be used is only a notice.
State load(const ChatModel& model, std::shared_ptr<const MappedFile> contents, const std::string& cache_key,
           const RunOptions& options, const std::function<void(const std::string&)>& notice);

}  // namespace doppio::tasks::state
