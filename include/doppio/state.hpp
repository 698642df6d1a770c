// Saving and resuming conversations; state.h documents the details. Include <doppio/doppio.hpp>.
#ifndef DOPPIO_STATE_HPP_
#define DOPPIO_STATE_HPP_

#include <doppio/state.h>
#include <doppio/language.hpp>

#include <memory>
#include <string>
#include <vector>

namespace doppio {
inline namespace v1 {

// See doppio_state_options.
struct StateOptions {
  std::string cache_key = {};
  RunOptions run = {};
};

// See doppio_state_info.
struct State {
  Conversation messages;
  std::vector<Tool> tools;
  Tokens tokens;
  std::size_t cached_tokens;
};

namespace detail {

inline std::string copy_of(doppio_string text) { return std::string(view_of(text)); }

// `next_image` counts the images of the messages before it.
inline Turn to_turn(const doppio_state* state, const doppio_saved_message& saved, std::size_t& next_image) {
  Turn turn = {saved.role, {}, copy_of(saved.reasoning), {}, copy_of(saved.call_id)};
  const std::string text = copy_of(saved.text);
  std::size_t start = 0;
  for (std::size_t index = 0; index < saved.image_count; ++index) {
    const std::size_t end = saved.image_offsets[index];
    if (end > start) turn.parts.emplace_back(text.substr(start, end - start));
    start = end;
    doppio_tensor* image = nullptr;
    check(doppio_state_image(state, next_image++, &image));
    turn.parts.emplace_back(Tensor(image));
  }
  if (start < text.size() || turn.parts.empty()) turn.parts.emplace_back(text.substr(start));
  for (const doppio_tool_call* call = saved.calls; call != saved.calls + saved.call_count; ++call)
    turn.calls.push_back({copy_of(call->id), copy_of(call->name), copy_of(call->arguments)});
  return turn;
}

}  // namespace detail

// `options` are those of the conversation's prompts. Its tools are saved too.
inline void save_state(const std::string& path, const LanguageModel& model, const Conversation& conversation,
                       const PromptOptions& options = {}) {
  detail::with_conversation(conversation, options,
                            [&](const doppio_conversation* handle, const doppio_prompt_options* raw) {
                              return doppio_state_save(model.handle(), handle, raw, path.c_str());
                            });
}

inline void save_state(const std::string& path, const LanguageModel& model, const Tokens& tokens,
                       const StateOptions& options = {}) {
  const doppio_run_options run = detail::to_c(options.run);
  const doppio_state_options raw = {sizeof raw, &run, options.cache_key.c_str()};
  detail::check(doppio_state_save_tokens(model.handle(), tokens.data(), tokens.size(), &raw, path.c_str()));
}

inline State load_state(const std::string& path, const LanguageModel& model,
                        const StateOptions& options = {}) {
  const doppio_run_options run = detail::to_c(options.run);
  const doppio_state_options raw = {sizeof raw, &run, options.cache_key.c_str()};
  doppio_state* handle = nullptr;
  detail::check(doppio_state_load(model.handle(), path.c_str(), &raw, &handle));
  const std::unique_ptr<doppio_state, void (*)(doppio_state*)> owner(handle, doppio_state_release);

  const doppio_state_info& info = *doppio_state_get_info(handle);
  State state = {{}, {}, Tokens(info.tokens, info.tokens + info.token_count), info.cached_tokens};
  std::size_t next_image = 0;
  for (std::size_t index = 0; index < info.message_count; ++index)
    state.messages.push_back(detail::to_turn(handle, info.messages[index], next_image));
  for (const doppio_saved_tool* tool = info.tools; tool != info.tools + info.tool_count; ++tool) {
    state.tools.push_back(
        {detail::copy_of(tool->name), detail::copy_of(tool->description), detail::copy_of(tool->parameters)});
  }
  return state;
}

}  // namespace v1
}  // namespace doppio

#endif  // DOPPIO_STATE_HPP_
