/* doppio's C API for training all of a language model's weights. doppio.h's conventions hold. */
#ifndef DOPPIO_LANGUAGE_TRAINING_H_
#define DOPPIO_LANGUAGE_TRAINING_H_

#include <doppio/train.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct doppio_language_training_options {
  size_t struct_size;
  /* These two are as in doppio_adapter_options. */
  uint32_t context;
  int has_conversations;
  /* Not zero: the layers' matrices are ternary. They are anyway if the model's are, or its config says so. */
  int ternary;
} doppio_language_training_options;

/* Trains a language model to predict `text`, and writes it as a GGUF file. If `path` ends in ".json" it is a
 * config, and the model starts from nothing; docs/language-training.md has the keys. Any other model is
 * fine-tuned, with AdamW by default at a rate of 0.00005. The last two arguments are as for doppio_train(),
 * but a batch is by default 8 samples for a new model and 1 for another. `language` may be NULL. */
DOPPIO_API doppio_status doppio_train_language_model(const char* path, const char* output_path,
                                                     doppio_string text,
                                                     const doppio_language_training_options* language,
                                                     const doppio_train_options* options,
                                                     const doppio_train_report** report);

#ifdef __cplusplus
}
#endif

#endif /* DOPPIO_LANGUAGE_TRAINING_H_ */
