/* speak_host MODEL TEXT: prints the sentences as they come, and some failures. */
#include <doppio/voice.h>
#include <stdio.h>
#include <string.h>

static int cancel(void* user) { return user == NULL; }

int main(int count, char** arguments) {
  doppio_voice* voice = NULL;
  doppio_speech* speech = NULL;
  doppio_tensor* sound = NULL;
  const doppio_speak_options fast = {.struct_size = sizeof fast, .speed = 5};
  const doppio_run_options cancelled = {.struct_size = sizeof cancelled, .cancelled = cancel};
  if (count != 3 || doppio_voice_load(arguments[1], NULL, &voice) != DOPPIO_OK) return 1;
  const doppio_string text = {arguments[2], strlen(arguments[2])};

  printf("%d Hz\n", (int)doppio_voice_get_info(voice)->sample_rate);
  if (doppio_speak(voice, text, &fast, NULL, &sound) == DOPPIO_ERROR_INVALID_ARGUMENT)
    puts(doppio_last_error());
  if (doppio_speech_start(voice, text, NULL, &speech) != DOPPIO_OK) return 1;
  doppio_voice_release(voice);

  if (doppio_speech_next(speech, &cancelled, &sound) == DOPPIO_ERROR_CANCELLED) puts("cancelled");
  while (doppio_speech_next(speech, NULL, &sound) == DOPPIO_OK && sound != NULL) {
    const doppio_sentence* sentence = doppio_speech_get_sentence(speech);
    printf("%s %d\n", sentence->text.data, sentence->progress == 1);
    doppio_tensor_release(sound);
  }
  doppio_speech_release(speech);
  return 0;
}
