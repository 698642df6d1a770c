/* doppio's C API for training an ONNX model's weights. doppio.h's conventions hold. */
#ifndef DOPPIO_TRAIN_H_
#define DOPPIO_TRAIN_H_

#include <doppio/doppio.h>
#include <doppio/media.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The processes that train one model together. One thread at a time may use it: if the host has started MPI,
 * one that may call MPI. */
typedef struct doppio_ranks doppio_ranks;

/* Joins all the processes that a launcher such as mpirun started; a process that is alone gets one rank. It
 * starts MPI unless the host has, and MPI ends the process if that fails. */
DOPPIO_API doppio_status doppio_ranks_join(doppio_ranks** ranks);

/* Waits for the other ranks to release theirs, or makes their training fail. If joining started MPI, this
 * ends it for good. */
DOPPIO_API void doppio_ranks_release(doppio_ranks* ranks);

DOPPIO_API int doppio_ranks_count(const doppio_ranks* ranks);
DOPPIO_API int doppio_ranks_index(const doppio_ranks* ranks); /* From 0. */

/* One input's samples. */
typedef struct doppio_column {
  const char* name;
  const doppio_tensor* array; /* With a row for each sample. If it is NULL: */
  /* Makes one sample, whose first size is 1, and hands it over. Several threads may call it at once. After a
   * failure it returns NULL, and may point `message` at the cause. */
  doppio_tensor* (*load)(void* user, uint64_t sample, const char** message);
  void* user;
} doppio_column;

typedef enum doppio_loss {
  /* The cross-entropy that suits a final Softmax or Sigmoid, or else integer targets; otherwise squared
     error. */
  DOPPIO_LOSS_AUTOMATIC = 0,
  DOPPIO_LOSS_CROSS_ENTROPY = 1, /* With class labels, where -100 is ignored, or with probabilities. */
  DOPPIO_LOSS_BINARY_CROSS_ENTROPY = 2,
  DOPPIO_LOSS_SQUARED_ERROR = 3
} doppio_loss;

typedef enum doppio_optimizer { DOPPIO_OPTIMIZER_ADAMW = 0, DOPPIO_OPTIMIZER_SGD = 1 } doppio_optimizer;

/* After the warm-up, the learning rate stays, or falls towards zero. */
typedef enum doppio_schedule { DOPPIO_SCHEDULE_CONSTANT = 0, DOPPIO_SCHEDULE_COSINE = 1 } doppio_schedule;

/* Means over an epoch. A figure that was not measured is NaN. */
typedef struct doppio_epoch {
  float loss;
  float accuracy;
  float validation_loss;
  float validation_accuracy;
} doppio_epoch;

typedef struct doppio_train_report {
  uint64_t steps; /* So far, with those before a checkpoint. */
  uint64_t total_steps;
  uint64_t steps_per_epoch;
  const float* losses;        /* One for each step. */
  const doppio_epoch* epochs; /* steps / steps_per_epoch of them. */
  double accuracy;            /* In the last step; NaN for squared error. */
  double learning_rate;       /* Likewise the last step's. */
  uint64_t trained_weights;   /* Numbers, not tensors. */
} doppio_train_report;

typedef struct doppio_train_options {
  size_t struct_size;
  const doppio_model_options* model; /* The device, the threads and the precision; may be NULL. */
  uint64_t epochs;                   /* Zero means 1. */
  uint64_t batch_size;               /* Zero means the model's fixed size, or else 32. */
  uint64_t accumulate;               /* Batches in one step; zero means 1. */
  doppio_loss loss;
  doppio_optimizer optimizer;
  doppio_schedule schedule;
  int in_order;          /* Not zero: the samples are not shuffled, and the last ones are those held back. */
  double learning_rate;  /* Zero means 0.001 for AdamW, and 0.01 for SGD. */
  double momentum;       /* SGD's. For AdamW it is beta1, and zero means 0.9. */
  double weight_decay;   /* As PyTorch applies it, to every trained weight. */
  double clip_norm;      /* The most that the gradients' norm may be; zero for no limit. */
  uint64_t warmup_steps; /* Over these, the learning rate rises to its value. */
  double validation_share;   /* Of the samples: these are held back, and measured after each epoch. */
  uint64_t seed;             /* For the samples' order, dropout and a new last layer. */
  const char* const* frozen; /* Shell patterns for the names of weights that stay as they are. */
  size_t frozen_count;
  uint64_t new_classes;      /* Not zero: the last layer starts afresh, with this many outputs. */
  int head_only;             /* Not zero: only the last layer is trained. */
  int resume;                /* Not zero: go on from the checkpoint, if it exists. Otherwise it must not. */
  const char* checkpoint;    /* The path of the file that a run is saved to; may be NULL. */
  uint64_t checkpoint_steps; /* Zero: after each epoch or minute, while that takes under 5% of the time. */
  /* Called on the caller's thread after each step. A result that is not zero saves a checkpoint, and cancels.
   */
  int (*progress)(void* user, const doppio_train_report* report);
  void* user;
  const doppio_run_options* run; /* Only its observer is used, for each step's kernels; may be NULL. */
  /* May be NULL. Each of these ranks must make the same call, with all the samples, and takes its own batches
   * in each step. Only rank 0 writes files. If one fails or cancels, all do. */
  doppio_ranks* ranks;
  /* The result carries the names of its classes, and how its inputs are prepared. By default those are the
   * model's own, but a new last layer has no names. Neither is for a language model. */
  const char* const* labels;
  size_t label_count;
  const doppio_preprocessor* preprocessor; /* What prepared the images that it is trained on; may be NULL. */
} doppio_train_options;

/* Trains the model at `path` so that its first output predicts `targets`, and atomically writes the result as
 * ONNX. `options` and `report` may be NULL. The report is valid until this thread's next call. */
DOPPIO_API doppio_status doppio_train(const char* path, const char* output_path, const doppio_column* inputs,
                                      size_t input_count, const doppio_tensor* targets,
                                      const doppio_train_options* options,
                                      const doppio_train_report** report);

/* Labelled texts are in a file, or in two lists. */
typedef struct doppio_classifier_data {
  size_t struct_size;
  const char* table; /* The path of a CSV file with a header. */
  /* Its columns' names. NULL finds one by the usual names, such as "text" and "label". */
  const char* text_column;
  const char* label_column;
  const doppio_string* texts;
  const char* const* labels;
  size_t count;
  uint32_t max_tokens; /* Where a text is cut. 0: where the model's files say. */
} doppio_classifier_data;

/* Trains the text encoder at `path`, a hub folder or an ONNX file, to tell the labels apart, and writes an
 * ONNX classifier that carries its tokeniser and the labels' names. The last two arguments are as for
 * doppio_train(), but a batch is by default 8 texts, AdamW's rate is 0.00005 unless only the head is trained,
 * and the loss, the classes, the labels and the preprocessor must be left unset. */
DOPPIO_API doppio_status doppio_train_classifier(const char* path, const char* output_path,
                                                 const doppio_classifier_data* data,
                                                 const doppio_train_options* options,
                                                 const doppio_train_report** report);

#ifdef __cplusplus
}
#endif

#endif /* DOPPIO_TRAIN_H_ */
