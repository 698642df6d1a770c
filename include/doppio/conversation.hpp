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
}

inline doppio_prompt* create_prompt(const doppio_language_model* model, const Conversation& conversation,
                                    const PromptOptions& options) {
  doppio_conversation* handle = nullptr;
  check(doppio_conversation_create(&handle));
  const std::unique_ptr<doppio_conversation, void (*)(doppio_conversation*)> owner(
      handle, doppio_conversation_release);
  for (const Turn& turn : conversation) add_turn(handle, turn);

  const doppio_run_options run = to_c(options.run);
  doppio_prompt_options raw{};
  raw.struct_size = sizeof raw;
  raw.run = &run;
  raw.cache_key = options.cache_key.c_str();
  doppio_prompt* prompt = nullptr;
  check(doppio_prompt_create(model, handle, &raw, &prompt));
  return prompt;
}

}  // namespace detail

}  // namespace v1
}  // namespace doppio

#endif  // DOPPIO_CONVERSATION_HPP_
