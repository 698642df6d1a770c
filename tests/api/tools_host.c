/* tools_host MODEL: answers the model's call, and prints the next prompt's tokens. */
#include <doppio/conversation.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void check(doppio_status status) {
  if (status == DOPPIO_OK) return;
  fprintf(stderr, "%s\n", doppio_last_error());
  exit(1);
}

static doppio_string text(const char* words) { return (doppio_string){words, strlen(words)}; }

static void add_reply(const doppio_prompt* prompt, doppio_conversation* conversation) {
  doppio_generation* generation = NULL;
  check(doppio_prompt_generate(prompt, NULL, &generation));
  check(doppio_conversation_add_message(conversation, "assistant"));
  for (const doppio_piece* piece = NULL;
       check(doppio_generation_next(generation, NULL, &piece)), piece != NULL;) {
    check(doppio_conversation_add_reasoning(conversation, piece->reasoning));
    check(doppio_conversation_add_text(conversation, piece->text));
    for (size_t index = 0; index < piece->call_count; ++index)
      check(doppio_conversation_add_call(conversation, &piece->calls[index]));
  }
  doppio_generation_release(generation);
}

int main(int count, char** arguments) {
  doppio_prompt_options options = {.struct_size = sizeof options, .tool_choice = (doppio_tool_choice)3};
  doppio_language_model* model = NULL;
  doppio_conversation* conversation = NULL;
  doppio_prompt* prompt = NULL;
  doppio_tensor* tokens = NULL;
  if (count != 2) return 2;

  check(doppio_language_model_load(arguments[1], NULL, &model));
  check(doppio_conversation_create(&conversation));
  check(
      doppio_conversation_add_tool(conversation, text("f"), text("Does f."), text("{\"type\": \"object\"}")));
  check(doppio_conversation_add_message(conversation, "user"));
  check(doppio_conversation_add_text(conversation, text("Why?")));
  if (doppio_conversation_set_call_id(conversation, text("a")) != DOPPIO_ERROR_INVALID_ARGUMENT) return 3;
  if (doppio_prompt_create(model, conversation, &options, &prompt) != DOPPIO_ERROR_INVALID_ARGUMENT) return 4;
  check(doppio_prompt_create(model, conversation, NULL, &prompt));
  add_reply(prompt, conversation);
  doppio_prompt_release(prompt);

  check(doppio_conversation_add_message(conversation, "tool"));
  check(doppio_conversation_add_text(conversation, text("Done")));
  check(doppio_prompt_create(model, conversation, NULL, &prompt));
  check(doppio_prompt_tokens(prompt, &tokens));
  for (int64_t index = 0; index < doppio_tensor_shape(tokens)[0]; ++index)
    printf("%d\n", ((const int32_t*)doppio_tensor_data(tokens))[index]);

  doppio_tensor_release(tokens);
  doppio_prompt_release(prompt);
  doppio_conversation_release(conversation);
  doppio_language_model_release(model);
  return 0;
}
