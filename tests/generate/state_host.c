/* state_host MODEL FILE TEXT: adds TEXT to the conversation in FILE, and prints what the reply shared and
 * began with. */
#include <doppio/state.h>
#include <stdio.h>
#include <string.h>

#define MUST(call) \
  if ((call) != DOPPIO_OK) return puts(doppio_last_error()), 1

int main(int count, char** arguments) {
  doppio_language_model* model = NULL;
  doppio_state* state = NULL;
  doppio_conversation* conversation = NULL;
  doppio_prompt* prompt = NULL;
  doppio_generation* generation = NULL;
  const doppio_piece* piece = NULL;
  if (count != 4) return 2;
  const doppio_string text = {arguments[3], strlen(arguments[3])};

  MUST(doppio_language_model_load(arguments[1], NULL, &model));
  MUST(doppio_state_load(model, arguments[2], NULL, &state));
  MUST(doppio_state_conversation(state, &conversation));
  MUST(doppio_conversation_add_message(conversation, "user"));
  MUST(doppio_conversation_add_text(conversation, text));
  MUST(doppio_prompt_create(model, conversation, NULL, &prompt));
  MUST(doppio_prompt_generate(prompt, NULL, &generation));
  MUST(doppio_generation_next(generation, NULL, &piece));
  printf("%d %d %d\n", (int)doppio_state_get_info(state)->cached_tokens, (int)piece->reused_tokens,
         piece->token);
  MUST(doppio_state_save(model, conversation, NULL, arguments[2]));

  doppio_generation_release(generation);
  doppio_prompt_release(prompt);
  doppio_conversation_release(conversation);
  doppio_state_release(state);
  doppio_language_model_release(model);
  return 0;
}
