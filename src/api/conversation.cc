// doppio_conversation and doppio_prompt.
#include "api/conversation.h"

#include "api/language_model.h"
#include "api/options.h"

namespace doppio::api {

chat::ReplyOptions resolve_reply(const doppio_prompt_options& given) {
  const int choice = given.tool_choice;
  const int reasoning = given.reasoning;
  if (choice < DOPPIO_TOOLS_AUTO || choice > DOPPIO_TOOLS_REQUIRED)
    reject("there is no tool choice {}", choice);
  if (reasoning < DOPPIO_REASONING_DEFAULT || reasoning > DOPPIO_REASONING_ON)
    reject("there is no setting {} for reasoning", reasoning);

  chat::ReplyOptions reply = {.tool_choice = static_cast<chat::ToolChoice>(choice),
                              .has_single_call = given.single_call != 0,
                              .effort = given.reasoning_effort != nullptr ? given.reasoning_effort : "",
                              .budget = given.reasoning_budget,
                              .template_arguments = string_of(given.template_arguments),
                              .continues = given.continues != 0};
  if (reasoning != DOPPIO_REASONING_DEFAULT) reply.reasons = reasoning == DOPPIO_REASONING_ON;
  for (const char* name : span_of(given.allowed_tools, given.allowed_tool_count, "list of allowed tools"))
    reply.allowed_tools.emplace_back(&required(name, "tool's name"));
  return reply;
}

}  // namespace doppio::api

using namespace doppio;
using namespace doppio::api;

doppio_status doppio_conversation_create(doppio_conversation** conversation) {
  return guard([&] {
    doppio_conversation*& result = required(conversation, "result");
    result = new doppio_conversation;
  });
}

void doppio_conversation_release(doppio_conversation* conversation) { delete conversation; }

doppio_status doppio_conversation_add_message(doppio_conversation* conversation, const char* role) {
  return guard([&] { required(conversation, "conversation").value.add_message(&required(role, "role")); });
}

doppio_status doppio_conversation_add_text(doppio_conversation* conversation, doppio_string text) {
  return guard([&] { required(conversation, "conversation").value.add_text(string_of(text)); });
}

doppio_status doppio_conversation_add_image(doppio_conversation* conversation, const doppio_tensor* image) {
  const auto body = [&] {
    required(conversation, "conversation").value.add_image(required(image, "image").value);
  };
  return guard(body, image != nullptr && !image->origin.empty() ? image->origin.c_str() : nullptr);
}

doppio_status doppio_conversation_add_reasoning(doppio_conversation* conversation, doppio_string text) {
  return guard([&] { required(conversation, "conversation").value.add_reasoning(string_of(text)); });
}

doppio_status doppio_conversation_add_call(doppio_conversation* conversation, const doppio_tool_call* call) {
  return guard([&] {
    const auto& [id, name, arguments] = required(call, "call");
    required(conversation, "conversation")
        .value.add_call({string_of(id), string_of(name), string_of(arguments)});
  });
}

doppio_status doppio_conversation_set_call_id(doppio_conversation* conversation, doppio_string id) {
  return guard([&] { required(conversation, "conversation").value.set_call_id(string_of(id)); });
}

doppio_status doppio_conversation_add_tool(doppio_conversation* conversation, doppio_string name,
                                           doppio_string description, doppio_string parameters) {
  return guard([&] {
    required(conversation, "conversation")
        .value.add_tool({string_of(name), string_of(description), string_of(parameters)});
  });
}

doppio_status doppio_prompt_create(const doppio_language_model* model,
                                   const doppio_conversation* conversation,
                                   const doppio_prompt_options* options, doppio_prompt** prompt) {
  const auto body = [&] {
    doppio_prompt*& result = required(prompt, "result");
    const doppio_prompt_options given = read_options(options);
    const doppio_run_options run = read_options(given.run);
    result = new doppio_prompt{
        required(model, "model"),
        tasks::prepare_prompt(model->value, required(conversation, "conversation").value,
                              resolve_reply(given), given.cache_key != nullptr ? given.cache_key : "",
                              resolve(run))};
  };
  return guard(body, subject_of(model));
}

void doppio_prompt_release(doppio_prompt* prompt) { delete prompt; }

doppio_status doppio_prompt_tokens(const doppio_prompt* prompt, doppio_tensor** tokens) {
  return guard([&] {
    doppio_tensor*& result = required(tokens, "result");
    result = new doppio_tensor{Tensor::from(required(prompt, "prompt").value.tokens)};
  });
}

doppio_status doppio_prompt_logits(const doppio_prompt* prompt, size_t first,
                                   const doppio_run_options* options, doppio_tensor** logits) {
  const auto body = [&] {
    doppio_tensor*& result = required(logits, "result");
    const doppio_run_options given = read_options(options);
    const doppio_prompt& self = required(prompt, "prompt");
    result =
        new doppio_tensor{self.model.value.logits(self.value, static_cast<int64_t>(first), resolve(given))};
  };
  return guard(body, subject_of(prompt));
}
