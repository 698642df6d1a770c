// A conversation, written the way that a model was trained to read it.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "text/marked_text.h"
#include "text/tokenizer/tokenizer.h"

namespace doppio::chat {

struct Message {
  std::string role;
  std::string content;
  std::vector<size_t> images = {};  // Where each stands in the content, in order.
};

// Copies are cheap, and any number of threads may use one at once.
class ChatTemplate {
 public:
  // Nothing if the model has no template. Fails if it has one that cannot be parsed.
  static std::optional<ChatTemplate> load(const gguf::Metadata& metadata,
                                          const tokenizers::Tokenizer& tokenizer);

  // These end with the start of the assistant's reply. They fail if the template refuses the conversation, or
  // passes a limit.
  MarkedText render(std::span<const Message> messages) const;
  std::vector<int32_t> encode(std::span<const Message> messages) const;

  // For messages with images. The template must write `placeholder` for each, and `texts` replace those.
  std::vector<int32_t> encode(std::span<const Message> messages, std::string_view placeholder,
                              std::span<const std::string> texts) const;

 private:
  struct Parts;

  explicit ChatTemplate(std::shared_ptr<const Parts> parts) : parts_(std::move(parts)) {}

  std::shared_ptr<const Parts> parts_;
};

}  // namespace doppio::chat
