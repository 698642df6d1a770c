// A conversation, written the way that a model was trained to read it.
#pragma once

#include <exception>
#include <memory>

#include "text/chat/messages.h"
#include "text/marked_text.h"
#include "text/tokenizer/tokenizer.h"

namespace doppio::chat {

struct Script;

// The parts of a reply. An opening is the place before another.
enum class Phase { kOpening, kReasoning, kAnswer, kCalls };

// A prompt's text, and the state that it leaves the reply in.
struct Rendering {
  std::vector<int32_t> encode() const;

  // For messages with images. The template must write `placeholder` for each, and `texts` replace those.
  std::vector<int32_t> encode(std::string_view placeholder, std::span<const std::string> texts) const;

  std::shared_ptr<const Script> script;
  MarkedText text = {};
  std::vector<size_t> order = {};  // In which the messages were written.
  Phase phase = Phase::kOpening;
  bool may_reason = false;
  bool follows_reasoning = false;
  std::optional<uint32_t> budget = {};  // In tokens of reasoning.
  std::string begun_answer = {};
};

// Copies are cheap, and any number of threads may use one at once.
class ChatTemplate {
 public:
  // Nothing if the model has no template. Fails if it has one that cannot be parsed.
  static std::optional<ChatTemplate> load(const gguf::Metadata& metadata,
                                          const tokenizers::Tokenizer& tokenizer);

  bool calls_tools() const;
  bool reasons() const;

  // These end with the start of the assistant's reply. They fail if the template refuses the conversation,
  // would leave tools, calls or results out, or passes a limit.
  Rendering render(std::span<const Message> messages, const ReplyOptions& options = {}) const;
  std::vector<int32_t> encode(std::span<const Message> messages) const { return render(messages).encode(); }

 private:
  ChatTemplate() = default;

  std::shared_ptr<const Script> script_;
  std::shared_ptr<const Script> tool_script_;  // Null unless tools have a template of their own.
  std::exception_ptr tool_failure_;            // Why that cannot be used.
};

}  // namespace doppio::chat
