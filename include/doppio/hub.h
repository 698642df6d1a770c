/* Models by their name on Hugging Face's hub, OWNER/NAME[:TYPE]. Every function that takes a model's path
 * takes such a name too, and downloads what the cache lacks. doppio.h's conventions hold. */
#ifndef DOPPIO_HUB_H_
#define DOPPIO_HUB_H_

#include <doppio/doppio.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum doppio_format {
  DOPPIO_FORMAT_OTHER = 0, /* A folder with no model: an adapter, or a tokeniser. */
  DOPPIO_FORMAT_ONNX = 1,
  DOPPIO_FORMAT_ENGINE = 2,
  DOPPIO_FORMAT_GGUF = 3,        /* The first file, if it is split. */
  DOPPIO_FORMAT_SAFETENSORS = 4, /* A folder. */
  DOPPIO_FORMAT_ONNX_PARTS = 5   /* A folder with several graphs: Optimum's Whisper, or Stable Audio 3. */
} doppio_format;

/* Which of a repository's files are wanted. */
typedef enum doppio_need {
  DOPPIO_NEED_ANY_MODEL = 0, /* Safetensors, or else GGUF, or else ONNX. */
  DOPPIO_NEED_ONNX_FILE = 1,
  DOPPIO_NEED_CHECKPOINT = 2, /* Safetensors, or else GGUF. */
  DOPPIO_NEED_ADAPTER = 3,
  DOPPIO_NEED_SETTINGS = 4, /* The tokeniser and the preprocessing. */
  DOPPIO_NEED_GRAPH = 5,    /* Any model, but an ONNX file comes first, as for doppio_model_load(). */
  DOPPIO_NEED_FORMAT = 6,   /* As for any model, but no file is downloaded, so the path may not exist. */
  DOPPIO_NEED_PIPELINE = 7  /* The graphs and the tokeniser of doppio_composer_load(). */
} doppio_need;

typedef struct doppio_pull_options {
  size_t struct_size;
  doppio_need need;
  /* Called on the caller's thread, also while it waits. A result that is not zero cancels; what has been
   * downloaded is kept for the next try. */
  int (*progress)(void* user, const doppio_download* download);
  void (*notice)(void* user, const char* message);
  void* user;
} doppio_pull_options;

typedef struct doppio_local_model {
  const char* path;
  doppio_format format;
} doppio_local_model;

/* Downloads a model's latest commit into the cache, but for the files that are there already. `options` may
 * be NULL. The result is valid until this thread's next call of either function. */
DOPPIO_API doppio_status doppio_pull(const char* name, const doppio_pull_options* options,
                                     const doppio_local_model** local);

/* What the loaders do first. `model` is a file, FOLDER[:TYPE], a name for doppio_find_model(), or a name on
 * the hub, which is not asked if the cache has all that is needed. */
DOPPIO_API doppio_status doppio_resolve_model(const char* model, const doppio_pull_options* options,
                                              const doppio_local_model** local);

#ifdef __cplusplus
}
#endif

#endif /* DOPPIO_HUB_H_ */
