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

// The content as transformers' processors take it: a list of texts and images.
Value list_parts(const Message& message, const std::string& name) {
  jinja::Values parts;
  size_t start = 0;
  const auto add_text = [&](size_t end) {
    const std::string words = message.content.substr(start, end - start);
    start = end;
    if (words.empty() && !message.images.empty()) return;
    expect_utf8(words, name);
    parts.push_back(Value::dictionary({{Value::string("type"), Value::string("text")},
                                       {Value::string("text"), Value::string({words, true})}}));
  };
  for (const size_t place : message.images) {
    add_text(place);
    parts.push_back(Value::dictionary({{Value::string("type"), Value::string("image")}}));
  }
  add_text(message.content.size());
  return Value::list(std::move(parts));
}

Value describe(const Message& message, size_t index, bool wants_parts) {
  const std::string name = text("message {}", index + 1);
  expect_utf8(message.role, "the role of " + name);
  expect_utf8(message.content, name);
  const bool has_parts = wants_parts || !message.images.empty();
  return Value::dictionary(
      {{Value::string("role"), Value::string({message.role, !is_plain_role(message.role)})},
       {Value::string("content"),
        has_parts ? list_parts(message, name) : Value::string({message.content, true})}});
}

MarkedText render_messages(const jinja::Node& root, jinja::Entries variables,
                           std::span<const Message> messages, bool wants_parts) {
  jinja::Values list;
  for (const Message& message : messages) list.push_back(describe(message, list.size(), wants_parts));
  variables.emplace_back(Value::string("messages"), Value::list(std::move(list)));
  return within(kContext, [&] { return jinja::render(root, Value::dictionary(variables)); });
}

// Some templates for images take every content as a list, and would silently leave a string out.
bool takes_only_parts(const jinja::Node& root, const jinja::Entries& variables) {
  const auto shows_text = [&](bool as_parts) {
    const Message message = {"user", "a"};
    try {
      const MarkedText result = render_messages(root, variables, {&message, 1}, as_parts);
      return result.quotes_any(result.view());
    } catch (const Error&) {
      return false;
    }
  };
  return !shows_text(false) && shows_text(true);
}

}  // namespace

struct ChatTemplate::Parts {
  jinja::Node root;
  jinja::Entries variables;
  Tokenizer tokenizer;
  std::vector<bool> controls;
  bool wants_parts;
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
    const bool wants_parts = source.find("image") != std::string::npos && takes_only_parts(root, variables);
    return ChatTemplate(std::make_shared<const Parts>(
        Parts{std::move(root), std::move(variables), tokenizer, std::move(controls), wants_parts}));
  } catch (const Error& error) {
    error.rethrow_in(kContext);
  }
}

MarkedText ChatTemplate::render(std::span<const Message> messages) const {
  return render_messages(parts_->root, parts_->variables, messages, parts_->wants_parts);
}

std::vector<int32_t> ChatTemplate::encode(std::span<const Message> messages) const {
  return parts_->tokenizer.encode_chat(render(messages), parts_->controls);
}

std::vector<int32_t> ChatTemplate::encode(std::span<const Message> messages, std::string_view placeholder,
                                          std::span<const std::string> texts) const {
  const MarkedText rendered = render(messages);
  const std::string_view whole = rendered.view();
  MarkedText result;
  size_t start = 0;
  size_t count = 0;
  for (size_t at = 0; (at = whole.find(placeholder, at)) != std::string_view::npos;
       at += placeholder.size()) {
    if (rendered.quotes_any(whole.substr(at, placeholder.size())) || ++count > texts.size()) continue;
    result += rendered.part(whole.substr(start, at - start)) + texts[count - 1];
    start = at + placeholder.size();
  }
  if (count != texts.size())
    reject("{} writes {} {} times for {} images", kContext, placeholder, count, texts.size());

  std::vector<bool> controls = parts_->controls;
  if (const int32_t id = parts_->tokenizer.find(placeholder); id >= 0) controls[id] = true;
  return parts_->tokenizer.encode_chat(result + rendered.part(whole.substr(start)), controls);
}

}  // namespace doppio::chat
