#include "llm/chat_template.h"

#include "core/error.h"
#include "formats/utf8.h"
#include "llm/checkpoint.h"
#include "llm/jinja/template.h"
#include "llm/tokenizer.h"
#include "llm/tokenizer/keys.h"

namespace doppio::llm {
namespace {

using jinja::Value;

constexpr const char* kContext = "the chat template";

Value describe(const Message& message, size_t index) {
  expect_utf8(message.role, text("the role of message {}", index + 1));
  expect_utf8(message.content, text("message {}", index + 1));
  return Value::dictionary({{Value::string("role"), Value::string(message.role)},
                            {Value::string("content"), Value::string(message.content)}});
}

}  // namespace

struct ChatTemplate::Parts {
  jinja::Node root;
  jinja::Entries variables;
};

std::optional<ChatTemplate> ChatTemplate::load(const Checkpoint& checkpoint, const Tokenizer& tokenizer) {
  const std::string source = checkpoint.metadata.string(keys::kChatTemplate, "");
  if (source.empty()) return std::nullopt;
  expect_utf8(source, kContext);

  jinja::Entries variables = {{Value::string("tools"), Value::none()},
                              {Value::string("documents"), Value::none()}};
  for (const auto& [name, spelling] :
       {std::pair("bos_token", tokenizer.bos_text()), std::pair("eos_token", tokenizer.eos_text())}) {
    if (!spelling.empty())
      variables.emplace_back(Value::string(name), Value::string(replace_invalid(spelling)));
  }
  try {
    return ChatTemplate(std::make_shared<const Parts>(Parts{jinja::parse(source), std::move(variables)}));
  } catch (const Error& error) {
    error.rethrow_in(kContext);
  }
}

std::string ChatTemplate::render(std::span<const Message> messages, bool add_generation_prompt) const {
  jinja::Values list;
  for (const Message& message : messages) list.push_back(describe(message, list.size()));
  try {
    jinja::Entries variables = parts_->variables;
    variables.emplace_back(Value::string("messages"), Value::list(std::move(list)));
    variables.emplace_back(Value::string("add_generation_prompt"), Value::boolean(add_generation_prompt));
    return jinja::render(parts_->root, Value::dictionary(variables));
  } catch (const Error& error) {
    error.rethrow_in(kContext);
  }
}

}  // namespace doppio::llm
