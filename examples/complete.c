/* Continues several texts in one batch, a line each: complete MODEL TEXT... */
#include <doppio/language.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { kMostTexts = 16 };

static void check(doppio_status status) {
  if (status == DOPPIO_OK) return;
  fprintf(stderr, "%s\n", doppio_last_error());
  exit(1);
}

int main(int argc, char** argv) {
  const int count = argc - 2;
  if (count < 1 || count > kMostTexts) return 2;
  doppio_language_model* model = NULL;
  check(doppio_language_model_load(argv[1], NULL, &model));

  const doppio_string line_end = {"\n", 1};
  const doppio_generation_options options = {
      .struct_size = sizeof options, .max_tokens = 16, .stops = &line_end, .stop_count = 1};
  doppio_generation* generations[kMostTexts];
  for (int index = 0; index < count; ++index) {
    const doppio_string text = {argv[index + 2], strlen(argv[index + 2])};
    doppio_tensor* tokens = NULL;
    check(doppio_language_model_encode(model, text, &tokens));
    check(doppio_generation_start(model, doppio_tensor_data(tokens), doppio_tensor_element_count(tokens),
                                  &options, &generations[index]));
    doppio_tensor_release(tokens);
  }

  /* Waiting for one text advances them all. */
  for (int index = 0; index < count; ++index) {
    const doppio_piece* piece = NULL;
    fputs(argv[index + 2], stdout);
    do {
      check(doppio_generation_next(generations[index], NULL, &piece));
      fputs(piece != NULL ? piece->text.data : "\n", stdout);
    } while (piece != NULL);
    doppio_generation_release(generations[index]);
  }
  doppio_language_model_release(model);
  return 0;
}
