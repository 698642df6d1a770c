// Conversations; conversation.h documents the details. Include <doppio/doppio.hpp>.
#ifndef DOPPIO_CONVERSATION_HPP_
#define DOPPIO_CONVERSATION_HPP_

#include <doppio/conversation.h>
#include <doppio/model.hpp>

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace doppio {
inline namespace v1 {

struct Tool {
  std::string name;
  std::string description = {};
  std::string parameters = {};  // A JSON Schema.
};

struct ToolCall {
  std::string id;
  std::string name;
  std::string arguments;  // A JSON object.
};

// A message whose parts are texts, and images uint8[height,width,3].
struct Turn {
  using Part = std::variant<std::string, Tensor>;

  std::string role;
  std::vector<Part> parts = {};
  std::string reasoning = {};
  std::vector<ToolCall> calls = {};
  std::string call_id = {};  // For the role "tool".
};

using Conversation = std::vector<Turn>;

// See doppio_prompt_options.
struct PromptOptions {
  std::string cache_key = {};
  RunOptions run = {};
  std::vector<Tool> tools = {};
  doppio_tool_choice tool_choice = DOPPIO_TOOLS_AUTO;
  std::vector<std::string> allowed_tools = {};
  bool single_call = false;
  doppio_reasoning reasoning = DOPPIO_REASONING_DEFAULT;
  std::string reasoning_effort = {};
  std::uint32_t reasoning_budget = 0;
  std::string template_arguments = {};
  bool continues = false;
};

namespace detail {

inline doppio_string to_c(std::string_view text) { return {text.data(), text.size()}; }
inline std::string_view view_of(doppio_string text) { return {text.data, text.size}; }

inline void add_turn(doppio_conversation* conversation, const Turn& turn) {
  check(doppio_conversation_add_message(conversation, turn.role.c_str()));
  for (const Turn::Part& part : turn.parts) {
    const std::string* text = std::get_if<std::string>(&part);
    check(text != nullptr ? doppio_conversation_add_text(conversation, to_c(*text))
                          : doppio_conversation_add_image(conversation, std::get<Tensor>(part).handle()));
  }
  if (!turn.reasoning.empty()) check(doppio_conversation_add_reasoning(conversation, to_c(turn.reasoning)));
  for (const ToolCall& call : turn.calls) {
    const doppio_tool_call raw = {to_c(call.id), to_c(call.name), to_c(call.arguments)};
    check(doppio_conversation_add_call(conversation, &raw));
  }
  if (!turn.call_id.empty()) check(doppio_conversation_set_call_id(conversation, to_c(turn.call_id)));
}

// `use` takes both as the C API has them, and returns a status.
template <typename Use>
void with_conversation(const Conversation& conversation, const PromptOptions& options, Use use) {
  doppio_conversation* handle = nullptr;
  check(doppio_conversation_create(&handle));
  const std::unique_ptr<doppio_conversation, void (*)(doppio_conversation*)> owner(
      handle, doppio_conversation_release);
  for (const Turn& turn : conversation) add_turn(handle, turn);
  for (const Tool& tool : options.tools)
    check(
        doppio_conversation_add_tool(handle, to_c(tool.name), to_c(tool.description), to_c(tool.parameters)));

  std::vector<const char*> allowed_tools;
  allowed_tools.reserve(options.allowed_tools.size());
  for (const std::string& name : options.allowed_tools) allowed_tools.push_back(name.c_str());

  const doppio_run_options run = to_c(options.run);
  doppio_prompt_options raw{};
  raw.struct_size = sizeof raw;
  raw.run = &run;
  raw.cache_key = options.cache_key.c_str();
  raw.tool_choice = options.tool_choice;
  raw.allowed_tools = allowed_tools.data();
  raw.allowed_tool_count = allowed_tools.size();
  raw.single_call = options.single_call ? 1 : 0;
  raw.reasoning = options.reasoning;
  raw.reasoning_effort = options.reasoning_effort.empty() ? nullptr : options.reasoning_effort.c_str();
  raw.reasoning_budget = options.reasoning_budget;
  raw.template_arguments = to_c(options.template_arguments);
  raw.continues = options.continues ? 1 : 0;
  check(use(handle, &raw));
}

inline doppio_prompt* create_prompt(const doppio_language_model* model, const Conversation& conversation,
                                    const PromptOptions& options) {
  doppio_prompt* prompt = nullptr;
  with_conversation(conversation, options,
                    [&](const doppio_conversation* handle, const doppio_prompt_options* raw) {
                      return doppio_prompt_create(model, handle, raw, &prompt);
                    });
  return prompt;
}

}  // namespace detail

}  // namespace v1
}  // namespace doppio

#endif  // DOPPIO_CONVERSATION_HPP_
