/* doppio's C API for LoRA adapters. doppio.h's conventions hold. */
#ifndef DOPPIO_ADAPTER_H_
#define DOPPIO_ADAPTER_H_

#include <doppio/train.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct doppio_adapter_options {
  size_t struct_size;
  /* The tokens in a sample. 0: 512, or fewer if the model's context or the text is shorter; with
   * conversations, as many as the longest has. */
  uint32_t context;
  uint32_t rank; /* 0: 8. */
  double alpha;  /* An update is multiplied by alpha / rank. 0: the rank. */
  /* The matrices to adapt, by the ends of transformers' names, such as "q_proj". None: all of the layers'. */
  const char* const* modules;
  size_t module_count;
  /* An adapter to train further, which has its own rank, alpha and modules; may be NULL. */
  const char* start;
  /* Not zero: the text is conversations, as JSON lines or one JSON array, in a form that docs/lora.md lists.
   * They go through the model's chat template, and only the assistant's replies are predicted. */
  int has_conversations;
} doppio_adapter_options;

/* Trains a LoRA adapter for the language model at `path` to predict `text`, and writes it in PEFT's format to
 * the folder `output_path`, which is made if it is missing. The last two arguments are as for doppio_train(),
 * but a batch is by default one sample, and the loss and the choice of weights must be left unset. `adapter`
 * may be NULL. */
DOPPIO_API doppio_status doppio_train_adapter(const char* path, const char* output_path, doppio_string text,
                                              const doppio_adapter_options* adapter,
                                              const doppio_train_options* options,
                                              const doppio_train_report** report);

#ifdef __cplusplus
}
#endif

#endif /* DOPPIO_ADAPTER_H_ */
