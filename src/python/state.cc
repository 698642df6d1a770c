#include "state.h"

namespace doppio::python {
namespace {

py::tuple three_texts(doppio_string first, doppio_string second, doppio_string third) {
  return py::make_tuple(to_str(first.data, first.size), to_str(second.data, second.size),
                        to_str(third.data, third.size));
}

// Its parts are texts, which may be empty, with an image between each two.
py::tuple describe_saved(const doppio_state* state, const doppio_saved_message& message, size_t& next_image) {
  py::list parts;
  size_t start = 0;
  for (size_t index = 0; index < message.image_count; ++index) {
    parts.append(to_str(message.text.data + start, message.image_offsets[index] - start));
    parts.append(Tensor::make(doppio_state_image, state, next_image++));
    start = message.image_offsets[index];
  }
  parts.append(to_str(message.text.data + start, message.text.size - start));

  py::list calls;
  for (const doppio_tool_call* call = message.calls; call != message.calls + message.call_count; ++call)
    calls.append(three_texts(call->id, call->name, call->arguments));
  return py::make_tuple(to_str(message.role), parts, to_str(message.reasoning.data, message.reasoning.size),
                        calls, to_str(message.call_id.data, message.call_id.size));
}

}  // namespace

py::tuple read_state(const doppio_language_model* model, const std::string& path,
                     const std::string& cache_key) {
  Call call;
  const doppio_run_options run = call.run_options();
  const doppio_state_options options = {sizeof options, &run, cache_key.c_str()};
  Handle<doppio_state, doppio_state_release> state;
  state.create(
      [&](doppio_state** result) { return doppio_state_load(model, path.c_str(), &options, result); }, call);

  const doppio_state_info& info = *doppio_state_get_info(state.get());
  py::list messages;
  size_t next_image = 0;
  for (size_t index = 0; index < info.message_count; ++index)
    messages.append(describe_saved(state.get(), info.messages[index], next_image));
  py::list tools;
  for (const doppio_saved_tool* tool = info.tools; tool != info.tools + info.tool_count; ++tool)
    tools.append(three_texts(tool->name, tool->description, tool->parameters));
  py::list tokens;
  for (size_t index = 0; index < info.token_count; ++index) tokens.append(info.tokens[index]);
  return py::make_tuple(messages, tools, tokens, info.cached_tokens);
}

}  // namespace doppio::python
