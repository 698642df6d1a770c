#include "text/chat/chat_template.h"

#include "core/error.h"
#include "formats/gguf/metadata.h"
#include "formats/utf8.h"
#include "text/jinja/template.h"
#include "text/tokenizer/keys.h"

namespace doppio::chat {
namespace {

using jinja::Value;
using tokenizers::Tokenizer;

constexpr const char* kContext = "the chat template";

// A template may make a control token of a role, so a role is quoted only if it is more than a word.
bool is_plain_role(std::string_view role) {
  return role.find_first_not_of("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_") ==
         std::string_view::npos;
}

Value describe(const Message& message, size_t index) {
  expect_utf8(message.role, text("the role of message {}", index + 1));
  expect_utf8(message.content, text("message {}", index + 1));
  return Value::dictionary(
      {{Value::string("role"), Value::string({message.role, !is_plain_role(message.role)})},
       {Value::string("content"), Value::string({message.content, true})}});
}

}  // namespace

struct ChatTemplate::Parts {
  jinja::Node root;
  jinja::Entries variables;
  Tokenizer tokenizer;
  std::vector<bool> controls;
};

std::optional<ChatTemplate> ChatTemplate::load(const gguf::Metadata& metadata, const Tokenizer& tokenizer) {
  const std::string source = metadata.string(tokenizers::keys::kChatTemplate, "");
  if (source.empty()) return std::nullopt;
  expect_utf8(source, kContext);

  jinja::Entries variables;
  for (const auto& [name, spelling] : tokenizer.special_tokens())
    variables.emplace_back(Value::string(name), Value::string(spelling));
  variables.emplace_back(Value::string("tools"), Value::none());
  variables.emplace_back(Value::string("documents"), Value::none());
  variables.emplace_back(Value::string("add_generation_prompt"), Value::boolean(true));
  try {
    jinja::Node root = jinja::parse(source);
    std::vector<bool> controls = tokenizer.find_controls(jinja::literal_text(root));
    return ChatTemplate(std::make_shared<const Parts>(
        Parts{std::move(root), std::move(variables), tokenizer, std::move(controls)}));
  } catch (const Error& error) {
    error.rethrow_in(kContext);
  }
}

MarkedText ChatTemplate::render(std::span<const Message> messages) const {
  jinja::Values list;
  for (const Message& message : messages) list.push_back(describe(message, list.size()));
  try {
    jinja::Entries variables = parts_->variables;
    variables.emplace_back(Value::string("messages"), Value::list(std::move(list)));
    return jinja::render(parts_->root, Value::dictionary(variables));
  } catch (const Error& error) {
    error.rethrow_in(kContext);
  }
}

std::vector<int32_t> ChatTemplate::encode(std::span<const Message> messages) const {
  return parts_->tokenizer.encode_chat(render(messages), parts_->controls);
}

}  // namespace doppio::chat
