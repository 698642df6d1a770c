/* compose_host MODEL PROMPT OUTPUT: prints the progress of a sound that it saves, and of one that it cancels.
 */
#include <doppio/composition.h>
#include <doppio/media.h>
#include <stdio.h>
#include <string.h>

static int print_progress(void* stop_at, double fraction) {
  printf(fraction == 0 ? "%.2f" : " %.2f", fraction);
  return fraction >= *(const double*)stop_at;
}

int main(int count, char** arguments) {
  doppio_composer* composer = NULL;
  doppio_tensor* sound = NULL;
  double stop_at = 2;
  const doppio_compose_options options = {sizeof options, 1.5, 2, 7, print_progress, &stop_at, NULL};
  if (count != 4 || doppio_composer_load(arguments[1], NULL, &composer) != DOPPIO_OK) return 1;
  const doppio_string prompt = {arguments[2], strlen(arguments[2])};

  if (doppio_compose(NULL, prompt, &options, &sound) != DOPPIO_ERROR_INVALID_ARGUMENT) return 1;
  if (doppio_compose(composer, prompt, &options, &sound) != DOPPIO_OK) return 1;
  if (doppio_audio_save(arguments[3], sound, DOPPIO_COMPOSE_SAMPLE_RATE) != DOPPIO_OK) return 1;
  doppio_tensor_release(sound);
  puts("");

  stop_at = 0.5;
  if (doppio_compose(composer, prompt, &options, &sound) == DOPPIO_ERROR_CANCELLED) puts(" stopped");
  doppio_composer_release(composer);
  return 0;
}
