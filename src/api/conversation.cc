// doppio_conversation and doppio_prompt.
#include "tasks/conversation.h"

#include "api/language_model.h"
#include "api/options.h"

struct doppio_conversation {
  doppio::tasks::Conversation value;
};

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
                              given.cache_key != nullptr ? given.cache_key : "", resolve(run))};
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
