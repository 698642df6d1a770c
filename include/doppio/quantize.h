/* doppio's C API for writing a smaller, faster copy of a model. doppio.h's conventions hold. */
#ifndef DOPPIO_QUANTIZE_H_
#define DOPPIO_QUANTIZE_H_

#include <doppio/doppio.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct doppio_quantize_progress {
  double fraction; /* Of the work, from 0 to 1. */
  /* The rest is given once for each tensor, when it is written. In other reports `tensor` is NULL. */
  const char* tensor;
  const char* type;
  uint64_t weights;
  uint64_t bytes;
  double error; /* The norm of the change, over the tensor's. */
} doppio_quantize_progress;

typedef struct doppio_quantize_options {
  size_t struct_size;
  /* For ONNX, "int8" (the default). For a language model, one of llama.cpp's names, such as "Q8_0" or
   * "Q4_K_M", in any case; or "adaptive". */
  const char* type;
  /* With samples, the ranges of the activations are fixed from them. With none, each run finds its own. */
  const doppio_sample* samples;
  size_t sample_count;
  /* How the model is loaded to run the samples; may be NULL. A language model uses `threads` and `notice`. */
  const doppio_model_options* model;
  /* "adaptive" takes one budget: the mean size of the layers' weights, or the error of each matrix. */
  double bits_per_weight;
  double max_error;
  /* For a language model; called on the caller's thread. A result that is not zero cancels. */
  int (*progress)(void* user, const doppio_quantize_progress* progress);
  void* user;
  /* For a language model: the path of an importance matrix, in GGUF or llama.cpp's .dat format; may be NULL.
   */
  const char* imatrix;
  /* For a language model: a LoRA adapter whose updates are added to the weights first; may be NULL. */
  const char* adapter;
} doppio_quantize_options;

/* Writes a copy of a model with smaller weights: ONNX for ONNX, and GGUF for a language model. The output is
 * replaced atomically, and must not be one of the model's own files. `options` may be NULL. */
DOPPIO_API doppio_status doppio_quantize(const char* path, const char* output_path,
                                         const doppio_quantize_options* options);

typedef struct doppio_imatrix_options {
  size_t struct_size;
  const doppio_model_options* model; /* May be NULL. */
  uint32_t chunk_length;             /* In tokens. 0: 512, or the model's context if that is shorter. */
  uint32_t max_chunks;               /* 0: all. */
  /* Called on the caller's thread after each chunk. A result that is not zero cancels. */
  int (*progress)(void* user, uint64_t chunks, uint64_t total_chunks);
  void* user;
} doppio_imatrix_options;

/* Runs a language model on the whole chunks of `text`, and writes its importance matrix in llama.cpp's GGUF
 * format. The output is replaced as doppio_quantize()'s is. `options` may be NULL. */
DOPPIO_API doppio_status doppio_write_imatrix(const char* path, doppio_string text, const char* output_path,
                                              const doppio_imatrix_options* options);

#ifdef __cplusplus
}
#endif

#endif /* DOPPIO_QUANTIZE_H_ */
