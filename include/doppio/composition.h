/* doppio's C API for making music and sounds from a description, with Stable Audio 3. doppio.h's conventions
 * hold. */
#ifndef DOPPIO_COMPOSITION_H_
#define DOPPIO_COMPOSITION_H_

#include <doppio/doppio.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Any number of threads may use one at once. */
typedef struct doppio_composer doppio_composer;

/* `model` is the folder or the hub name of the ONNX pipeline, with any :TYPE, or else a denoiser's folder or
 * file in it. `options` may be NULL; its `notice` also hears of a prompt that was cut. */
DOPPIO_API doppio_status doppio_composer_load(const char* model, const doppio_model_options* options,
                                              doppio_composer** composer);
DOPPIO_API void doppio_composer_release(doppio_composer* composer);

#define DOPPIO_COMPOSE_SAMPLE_RATE 44100
#define DOPPIO_COMPOSE_MOST_SECONDS 380

typedef struct doppio_compose_options {
  size_t struct_size;
  double seconds; /* Zero: 30. */
  uint32_t steps; /* The sampler's. Zero: 8. */
  uint64_t seed;  /* The same one gives the same noise on every device. */
  /* May be NULL. It is called on the calling thread, from 0 to 1. A result that is not zero cancels. */
  int (*progress)(void* user, double fraction);
  void* user;
  const doppio_run_options* run; /* May be NULL. Only its callbacks are used. */
} doppio_compose_options;

/* Gives float32[2,samples], as doppio_audio_save takes it. `prompt` is UTF-8, and may be empty. `options` may
 * be NULL. */
DOPPIO_API doppio_status doppio_compose(const doppio_composer* composer, doppio_string prompt,
                                        const doppio_compose_options* options, doppio_tensor** sound);

#ifdef __cplusplus
}
#endif

#endif /* DOPPIO_COMPOSITION_H_ */
