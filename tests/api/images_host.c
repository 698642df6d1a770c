/* images_host MODEL IMAGE.npy TEXT: prints the tokens of the reply. */
#include <doppio/conversation.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void check(doppio_status status) {
  if (status == DOPPIO_OK) return;
  fprintf(stderr, "%s\n", doppio_last_error());
  exit(1);
}

int main(int count, char** arguments) {
  doppio_model_options exact = {.struct_size = sizeof exact, .precision = DOPPIO_PRECISION_FP32};
  doppio_language_options loading = {.struct_size = sizeof loading, .model = &exact};
  doppio_generation_options sampling = {
      .struct_size = sizeof sampling, .max_tokens = 24, .repeat_penalty = 8, .penalty_window = 512};
  doppio_language_model* model = NULL;
  doppio_tensor* image = NULL;
  doppio_conversation* conversation = NULL;
  doppio_prompt* prompt = NULL;
  doppio_generation* generation = NULL;
  if (count != 4) return 2;

  check(doppio_language_model_load(arguments[1], &loading, &model));
  check(doppio_tensor_load(arguments[2], NULL, &image));
  check(doppio_conversation_create(&conversation));
  if (doppio_conversation_add_image(conversation, image) != DOPPIO_ERROR_INVALID_ARGUMENT) return 3;
  check(doppio_conversation_add_message(conversation, "user"));
  check(doppio_conversation_add_image(conversation, image));
  check(doppio_conversation_add_text(conversation, (doppio_string){arguments[3], strlen(arguments[3])}));
  doppio_tensor_release(image);
  check(doppio_prompt_create(model, conversation, NULL, &prompt));
  doppio_conversation_release(conversation);
  check(doppio_prompt_generate(prompt, &sampling, &generation));
  doppio_prompt_release(prompt);

  for (const doppio_piece* piece = NULL;
       check(doppio_generation_next(generation, NULL, &piece)), piece != NULL;)
    printf("%d\n", piece->token);
  doppio_generation_release(generation);
  doppio_language_model_release(model);
  return 0;
}
