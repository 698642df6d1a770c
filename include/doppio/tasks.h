/* doppio's C API for embedding, classifying and reranking. doppio.h's conventions hold. Text is UTF-8, and an
 * image is as media.h has it. A model is a hub folder, a GGUF file or an ONNX export, by its path or its
 * name. */
#ifndef DOPPIO_TASKS_H_
#define DOPPIO_TASKS_H_

#include <doppio/doppio.h>
#include <doppio/media.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct doppio_task_options {
  size_t struct_size;
  const doppio_model_options* model;
  const doppio_preprocessor_options* images; /* Its `user` data must outlive the task. */
  /* The same model, if it is loaded already. It must outlive the task, and have the outputs that the task
   * needs. */
  const doppio_model* loaded;

  /* A classifier's labels, in place of the model's own. A model such as CLIP needs them: it compares an image
   * with each, in place of the "{}" of the template. NULL: "This is a photo of {}." */
  const doppio_string* labels;
  size_t label_count;
  const char* label_template;
} doppio_task_options;

typedef struct doppio_task_info {
  int takes_text;
  int takes_images;
  uint32_t max_tokens; /* Where a text is cut. */
  uint32_t vocabulary_size;
  const char* const* labels; /* By class; "" for one without a name. There may be none. */
  size_t label_count;
} doppio_task_info;

/* For one call. */
typedef struct doppio_batch_options {
  size_t struct_size;
  const doppio_run_options* run;

  /* What goes before each text: a prompt, or the name of one of the model's. By default, its default prompt.
   */
  const char* prompt;
  const char* prompt_name;
  uint32_t max_tokens; /* 0: the model's own. */

  /* An embedding is cut to `dimensions`, if that is not 0, and then scaled to length 1, if that is asked for.
   */
  uint32_t dimensions;
  int normalizes;

  /* Told how many inputs are done. If it gives anything but 0, the call is cancelled. */
  int (*progress)(void* user, size_t done);

  /* For a server that joins its clients' rows, with `loaded`. It is called in place of doppio_model_run(),
   * for `count` samples at once, and fills `outputs` with each sample's new tensors in turn. If it gives
   * anything but 0, the call is cancelled. */
  int (*run_model)(void* user, const doppio_sample* samples, size_t count, doppio_tensor** outputs);
  void* user;
} doppio_batch_options;

/* Any number of threads may use a task at once. Its `options` may be NULL, and so may a call's.
 *
 * A text that is too long is cut, as sentence-transformers cuts it. `lengths`, which may be NULL, receives
 * int64[count]: how many tokens each text had before that. */

/* ---- Embedding ---- */

typedef struct doppio_embedder doppio_embedder;

/* Not zero if the model's files say that it is for embedding, as those of some language models do. */
DOPPIO_API int doppio_is_embedding_model(const char* path);

DOPPIO_API doppio_status doppio_embedder_load(const char* path, const doppio_task_options* options,
                                              doppio_embedder** embedder);
DOPPIO_API void doppio_embedder_release(doppio_embedder* embedder);

/* It lives as long as the embedder. */
DOPPIO_API const doppio_task_info* doppio_embedder_get_info(const doppio_embedder* embedder);

/* These give float32[count,dimensions]. */
DOPPIO_API doppio_status doppio_embed_texts(const doppio_embedder* embedder, const doppio_string* texts,
                                            size_t count, const doppio_batch_options* options,
                                            doppio_tensor** embeddings, doppio_tensor** lengths);
DOPPIO_API doppio_status doppio_embed_images(const doppio_embedder* embedder,
                                             const doppio_tensor* const* images, size_t count,
                                             const doppio_batch_options* options, doppio_tensor** embeddings);

/* A text's token ids, as int32[length]: with the prompt and the special tokens, and not cut. */
DOPPIO_API doppio_status doppio_embedder_encode(const doppio_embedder* embedder, doppio_string text,
                                                const doppio_batch_options* options, doppio_tensor** tokens);
/* For such lists. One that is too long is an error. */
DOPPIO_API doppio_status doppio_embed_tokens(const doppio_embedder* embedder,
                                             const doppio_tensor* const* tokens, size_t count,
                                             const doppio_batch_options* options, doppio_tensor** embeddings);

/* ---- Classifying and reranking ---- */

typedef struct doppio_classifier doppio_classifier;

DOPPIO_API doppio_status doppio_classifier_load(const char* path, const doppio_task_options* options,
                                                doppio_classifier** classifier);
DOPPIO_API void doppio_classifier_release(doppio_classifier* classifier);

/* It lives as long as the classifier. */
DOPPIO_API const doppio_task_info* doppio_classifier_get_info(const doppio_classifier* classifier);

/* These give float32[count,classes]: probabilities, or a regression's values. `seconds` is NULL, or has the
 * other text of each pair. */
DOPPIO_API doppio_status doppio_classify_texts(const doppio_classifier* classifier,
                                               const doppio_string* texts, const doppio_string* seconds,
                                               size_t count, const doppio_batch_options* options,
                                               doppio_tensor** scores, doppio_tensor** lengths);
DOPPIO_API doppio_status doppio_classify_images(const doppio_classifier* classifier,
                                                const doppio_tensor* const* images, size_t count,
                                                const doppio_batch_options* options, doppio_tensor** scores);

/* Gives float32[count]: how well each text answers the query. */
DOPPIO_API doppio_status doppio_rerank(const doppio_classifier* classifier, doppio_string query,
                                       const doppio_string* texts, size_t count,
                                       const doppio_batch_options* options, doppio_tensor** scores,
                                       doppio_tensor** lengths);

/* Any model's scores as float64 probabilities, along the last axis: by a sigmoid if they are independent, and
 * otherwise by a softmax, unless they are a distribution already. */
DOPPIO_API doppio_status doppio_to_probabilities(const doppio_tensor* scores, int are_independent,
                                                 doppio_tensor** probabilities);

#ifdef __cplusplus
}
#endif

#endif /* DOPPIO_TASKS_H_ */
