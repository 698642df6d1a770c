// From a conversation, which may have images, to a prompt.
#pragma once

#include "tasks/chat.h"

namespace doppio::tasks {

class Conversation {
 public:
  static constexpr size_t kMostImages = 1024;

  void add_message(std::string role) { messages_.push_back({std::move(role), {}}); }

  // These two add to the latest message. The image is copied.
  void add_text(std::string_view words) { latest().content += words; }
  void add_image(const Tensor& image);

  const std::vector<chat::Message>& messages() const { return messages_; }
  const Tensors& images() const { return images_; }

 private:
  chat::Message& latest();

  std::vector<chat::Message> messages_;
  Tensors images_;
};

// The chat template's tokens, up to the start of the reply. It runs the image encoder, once it knows that the
// images fit the context.
Prompt prepare_prompt(const ChatModel& model, const Conversation& conversation, const std::string& cache_key,
                      const RunOptions& options);

}  // namespace doppio::tasks
