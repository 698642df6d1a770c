// From a conversation, which may have images and tools, to a prompt.
#pragma once

#include "tasks/chat.h"

namespace doppio::tasks {

class Conversation {
 public:
  static constexpr size_t kMostImages = 1024;

  void add_message(std::string role);

  // These add to the latest message. The image is copied.
  void add_text(std::string_view words) { latest().content += words; }
  void add_image(const Tensor& image);
  void add_reasoning(std::string_view words) { latest_of("assistant", "reasoning").reasoning += words; }
  void add_call(chat::Call call) { latest_of("assistant", "calls").calls.push_back(std::move(call)); }
  void set_call_id(std::string id) { latest_of("tool", "a call's id").call_id = std::move(id); }

  void add_tool(chat::Tool tool) { tools_.push_back(std::move(tool)); }

  const std::vector<chat::Message>& messages() const { return messages_; }
  const std::vector<chat::Tool>& tools() const { return tools_; }
  const Tensors& images() const { return images_; }

  // Those of the messages with these indices.
  Tensors images_of(std::span<const size_t> indices) const;

 private:
  chat::Message& latest();
  chat::Message& latest_of(std::string_view role, std::string_view what);

  std::vector<chat::Message> messages_;
  std::vector<chat::Tool> tools_;
  Tensors images_;
  std::vector<size_t> first_images_;  // For each message.
};

// The chat template's tokens, up to the start of the reply. It runs the image encoder, once it knows that the
// images fit the context. The tools of `reply` are the conversation's.
Prompt prepare_prompt(const ChatModel& model, const Conversation& conversation, chat::ReplyOptions reply,
                      const std::string& cache_key, const RunOptions& options);

}  // namespace doppio::tasks
