/* tasks_host MODEL QUERY TEXT: prints the text's score, and then its embedding. */
#include <doppio/tasks.h>
#include <stdio.h>
#include <string.h>

static int print(doppio_status status, doppio_tensor** tensor) {
  if (status != DOPPIO_OK) return fprintf(stderr, "%s\n", doppio_last_error());
  const float* numbers = doppio_tensor_data(*tensor);
  for (size_t index = 0; index < doppio_tensor_element_count(*tensor); ++index)
    printf("%.7g ", numbers[index]);
  puts("");
  doppio_tensor_release(*tensor);
  return 0;
}

static int cancel(void* user, size_t done) {
  *(size_t*)user = done;
  return 1;
}

int main(int count, char** words) {
  if (count != 4) return 2;
  const doppio_string query = {words[2], strlen(words[2])};
  const doppio_string text = {words[3], strlen(words[3])};
  doppio_classifier* classifier = NULL;
  doppio_embedder* embedder = NULL;
  if (doppio_classifier_load(words[1], NULL, &classifier) != DOPPIO_OK) return 3;
  if (doppio_embedder_load(words[1], NULL, &embedder) != DOPPIO_OK) return 4;

  doppio_tensor* result = NULL;
  if (print(doppio_rerank(classifier, query, &text, 1, NULL, &result, NULL), &result)) return 5;
  if (print(doppio_embed_texts(embedder, &text, 1, NULL, &result, NULL), &result)) return 6;

  size_t done = 0;
  const doppio_batch_options options = {.struct_size = sizeof options, .progress = cancel, .user = &done};
  if (doppio_embed_texts(embedder, &text, 1, &options, &result, NULL) != DOPPIO_ERROR_CANCELLED || done != 1)
    return 7;
  if (doppio_embed_texts(embedder, NULL, 1, NULL, &result, NULL) != DOPPIO_ERROR_INVALID_ARGUMENT) return 8;
  doppio_embedder_release(embedder);
  doppio_classifier_release(classifier);
  return 0;
}
