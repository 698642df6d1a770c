/* Engines: models that have been tuned for one machine, and then load at once. doppio_model_load() takes an
 * engine's path, and finds a model's engine by itself. doppio.h's conventions hold. */
#ifndef DOPPIO_ENGINE_H_
#define DOPPIO_ENGINE_H_

#include <doppio/doppio.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Gives `name` itself if there is such a file or folder. Otherwise it looks for `name` and `name`.onnx in
 * $DOPPIO_ONNX_DIR, in <project>-optimized/onnx beside the current checkout, and in ./onnx. A name on the hub
 * is given back as it is. The result is valid until this thread's next call. */
DOPPIO_API doppio_status doppio_find_model(const char* name, const char** path);

typedef struct doppio_build_options {
  size_t struct_size;
  const doppio_model_options* model; /* The device, the precision and the engine folder; may be NULL. */
  /* The model is tuned for these inputs' shapes, and still runs at any other. With none, it is run on ones,
   * with a size of 1 for each dynamic dimension. */
  const doppio_sample* samples;
  size_t sample_count;
  int force; /* Not zero: build it even if it is up to date. */
  /* Called on the caller's thread, with the share of the work that is done. A result that is not zero
   * cancels. */
  int (*progress)(void* user, double fraction);
  void* user;
} doppio_build_options;

typedef struct doppio_build_result {
  const char* path;
  int was_up_to_date;
} doppio_build_result;

/* Times an ONNX model's kernels, and atomically writes <engine_dir>/<architecture>/<name>/<file>.engine.
 * `options` may be NULL. The result is valid until this thread's next call. */
DOPPIO_API doppio_status doppio_build(const char* path, const doppio_build_options* options,
                                      const doppio_build_result** result);

#ifdef __cplusplus
}
#endif

#endif /* DOPPIO_ENGINE_H_ */
