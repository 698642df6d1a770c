// A conversation, written the way that a model was trained to read it.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>

namespace doppio::llm {

struct Checkpoint;
class Tokenizer;

struct Message {
  std::string role;
  std::string content;
};

// Copies are cheap, and any number of threads may use one at once.
class ChatTemplate {
 public:
  // Nothing if the model has no template. Fails if it has one that cannot be parsed.
  static std::optional<ChatTemplate> load(const Checkpoint& checkpoint, const Tokenizer& tokenizer);

  // Fails if the template refuses the conversation, or passes a limit.
  std::string render(std::span<const Message> messages, bool add_generation_prompt) const;

 private:
  struct Parts;

  explicit ChatTemplate(std::shared_ptr<const Parts> parts) : parts_(std::move(parts)) {}

  std::shared_ptr<const Parts> parts_;
};

}  // namespace doppio::llm
