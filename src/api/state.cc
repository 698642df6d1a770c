// doppio_state.
#include "tasks/state/state.h"

#include <doppio/state.h>

#include "api/conversation.h"
#include "api/language_model.h"
#include "api/options.h"
#include "core/file_ledger.h"

struct doppio_state {
  doppio::tasks::state::State value;

  // Its views.
  std::vector<std::vector<doppio_tool_call>> calls = {};
  std::vector<doppio_saved_message> messages = {};
  std::vector<doppio_saved_tool> tools = {};
  doppio_state_info info = {};
};

namespace doppio::api {
namespace {

void describe_state(doppio_state& state) {
  const auto view = [](const std::string& words) { return doppio_string{words.c_str(), words.size()}; };
  const auto& [conversation, tokens, cached_tokens] = state.value;
  state.calls.reserve(conversation.messages().size());
  for (const chat::Message& message : conversation.messages()) {
    std::vector<doppio_tool_call>& calls = state.calls.emplace_back();
    for (const chat::Call& call : message.calls)
      calls.push_back({view(call.id), view(call.name), view(call.arguments)});
    state.messages.push_back({message.role.c_str(), view(message.content), message.images.data(),
                              message.images.size(), view(message.reasoning), calls.data(), calls.size(),
                              view(message.call_id)});
  }
  for (const chat::Tool& tool : conversation.tools())
    state.tools.push_back({view(tool.name), view(tool.description), view(tool.parameters)});
  state.info = {state.messages.data(),
                state.messages.size(),
                state.tools.data(),
                state.tools.size(),
                tokens.data(),
                tokens.size(),
                static_cast<size_t>(cached_tokens)};
}

// A job reads a state to replace it.
std::shared_ptr<const MappedFile> open_state_file(const char* path) {
  const FileLedger::OwnState own;
  return MappedFile::open(path);
}

std::string key_or_empty(const char* key) { return key != nullptr ? key : ""; }

}  // namespace
}  // namespace doppio::api

using namespace doppio;
using namespace doppio::api;

doppio_status doppio_state_save(const doppio_language_model* model, const doppio_conversation* conversation,
                                const doppio_prompt_options* options, const char* path) {
  return guard([&] {
    const doppio_prompt_options given = read_options(options);
    const doppio_run_options run = read_options(given.run);
    tasks::state::save_conversation(required(model, "model").value,
                                    required(conversation, "conversation").value, resolve_reply(given),
                                    key_or_empty(given.cache_key), resolve(run), &required(path, "path"));
  });
}

doppio_status doppio_state_save_tokens(const doppio_language_model* model, const int32_t* tokens,
                                       size_t count, const doppio_state_options* options, const char* path) {
  return guard([&] {
    const doppio_state_options given = read_options(options);
    const doppio_run_options run = read_options(given.run);
    const std::span<const int32_t> list = span_of(tokens, count, "list of tokens");
    tasks::state::save_tokens(required(model, "model").value, {list.begin(), list.end()},
                              key_or_empty(given.cache_key), resolve(run), &required(path, "path"));
  });
}

doppio_status doppio_state_load(const doppio_language_model* model, const char* path,
                                const doppio_state_options* options, doppio_state** state) {
  std::unique_ptr<doppio_state> made;
  const auto body = [&] {
    required(state, "result");
    const doppio_state_options given = read_options(options);
    const doppio_run_options run = read_options(given.run);
    const tasks::ChatModel& self = required(model, "model").value;
    const auto notice = [&](const std::string& message) {
      const auto& tell = self.decoder().session().environment().options().notice;
      if (tell) tell(text("{}: {}", path, message));
    };
    made = std::make_unique<doppio_state>(
        doppio_state{tasks::state::load(self, open_state_file(&required(path, "path")),
                                        key_or_empty(given.cache_key), resolve(run), notice)});
    describe_state(*made);
  };
  const doppio_status status = guard(body, path);
  if (status == DOPPIO_OK) *state = made.release();
  return status;
}

void doppio_state_release(doppio_state* state) { delete state; }

doppio_status doppio_state_conversation(const doppio_state* state, doppio_conversation** conversation) {
  return guard([&] {
    doppio_conversation*& result = required(conversation, "result");
    result = new doppio_conversation{required(state, "state").value.conversation};
  });
}

const doppio_state_info* doppio_state_get_info(const doppio_state* state) {
  return state != nullptr ? &state->info : nullptr;
}

doppio_status doppio_state_image(const doppio_state* state, size_t index, doppio_tensor** image) {
  return guard([&] {
    doppio_tensor*& result = required(image, "result");
    const Tensors& images = required(state, "state").value.conversation.images();
    if (index >= images.size()) reject("there is no image {} among {}", index, images.size());
    result = new doppio_tensor{images[index].clone()};
  });
}
