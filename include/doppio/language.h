/* doppio's C API for language models. doppio.h's conventions hold. Text is UTF-8. */
#ifndef DOPPIO_LANGUAGE_H_
#define DOPPIO_LANGUAGE_H_

#include <doppio/adapter.h>
#include <doppio/doppio.h>
#include <doppio/language_training.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Any number of threads may use one at once; their generations run as one batch. */
typedef struct doppio_language_model doppio_language_model;

typedef struct doppio_language_options {
  size_t struct_size;
  /* May be NULL. Its memory_limit bounds the weights, the cache and the working memory together; by default
   * they may take what is free. With allow_unsupported, the model can only be described and tokenise. */
  const doppio_model_options* model;
  /* The most tokens in a sequence. 0: the model's own, or as many as fit. */
  uint32_t context;
  /* The cache has room for this many whole contexts, if memory allows; more run at once while they are
   * shorter. On a GPU, a step has room for at least this many, up to 1024. 0: 1. */
  uint32_t batch;
  /* DOPPIO_FLOAT16, DOPPIO_INT8 or DOPPIO_FLOAT32. 0: float32 if the precision is fp32, otherwise float16. */
  doppio_dtype cache_dtype;
  /* A folder with a LoRA adapter in PEFT's format; may be NULL. */
  const char* adapter;
  /* For one of several models: the cache grows only until the model has this share of the free memory. 0: 1.
   */
  double memory_share;
  /* A GGUF file with the model's image encoder. NULL: a folder's own, or the one beside a GGUF file. */
  const char* projector;
  /* Where a step gets guesses at the next few tokens: "ngram", from the text so far; "head", also from the
   * model's multi-token head; the path or name of a smaller model with the same vocabulary; or "none". NULL:
   * "ngram". */
  const char* draft;
  /* The most bytes to take of each GPU in the model's device, which may be a list such as "cuda:0,cuda:1":
   * one size for all, or one for each. With none, what is free. The host has the weights that do not fit. */
  const uint64_t* gpu_memory;
  size_t gpu_memory_count;
  /* The host has the experts, or else the feed-forward networks, of at least so many layers. */
  uint32_t cpu_layers;
  /* Not zero: layers that learn as they read keep their first weights. A model with none is an error. */
  int no_ttt;
} doppio_language_options;

/* Not zero if `path` is a GGUF file or a Hugging Face folder. For a name, it may ask the hub. */
DOPPIO_API int doppio_is_language_model(const char* path);

/* `options` may be NULL. The files are mapped, and the weights are packed or uploaded by the first run. */
DOPPIO_API doppio_status doppio_language_model_load(const char* path, const doppio_language_options* options,
                                                    doppio_language_model** model);
/* Its generations must be released first. */
DOPPIO_API void doppio_language_model_release(doppio_language_model* model);

/* What a model takes of one device's memory, at most. */
typedef struct doppio_memory_use {
  const char* device;
  uint64_t weight_bytes;
  uint64_t cache_bytes;
  uint64_t working_bytes; /* With all that a draft model takes. */
} doppio_memory_use;

typedef struct doppio_language_info {
  const char* architecture;
  uint64_t parameter_count;
  uint64_t weight_bytes;
  uint32_t vocabulary_size;
  uint32_t trained_context;
  uint32_t context;     /* This and the next are 0 if the model cannot run. */
  uint64_t cache_bytes; /* On the CPU, only the pages in use take memory. */
  int has_chat_template;
  int threads;
  int takes_images;
  int calls_tools;
  int reasons;
  uint64_t memory_bytes; /* The most for the weights, the cache and the work; 0 if the model cannot run. */
  /* What is where, in words, and for each device that has a part. Both are empty if the model cannot run. */
  const char* placement;
  const doppio_memory_use* memories;
  size_t memory_count;
} doppio_language_info;

/* It lives as long as the model. */
DOPPIO_API const doppio_language_info* doppio_language_model_get_info(const doppio_language_model* model);

/* ---- Text and tokens ---- */

typedef struct doppio_message {
  const char* role; /* "system", "user" or "assistant". */
  doppio_string content;
} doppio_message;

/* Gives int32[count], with the tokens that the model wants around a text, such as BOS. Special tokens that
 * are spelled out in the text are recognised. */
DOPPIO_API doppio_status doppio_language_model_encode(const doppio_language_model* model, doppio_string text,
                                                      doppio_tensor** tokens);
/* Gives int32[count]: the model's chat template, up to the start of the assistant's reply. Its only control
 * tokens are those that the template writes; one that a message spells out stays text. */
DOPPIO_API doppio_status doppio_language_model_encode_chat(const doppio_language_model* model,
                                                           const doppio_message* messages, size_t count,
                                                           doppio_tensor** tokens);
/* Gives one string, without control tokens. */
DOPPIO_API doppio_status doppio_language_model_decode(const doppio_language_model* model,
                                                      const int32_t* tokens, size_t count,
                                                      doppio_tensor** text);

/* As doppio_language_model_encode(). Without `add_special` it adds no token, and without `parse_special` a
 * special token that is spelled out stays text. */
DOPPIO_API doppio_status doppio_language_model_tokenize(const doppio_language_model* model,
                                                        doppio_string text, int add_special,
                                                        int parse_special, doppio_tensor** tokens);
/* Gives int32[count]: a prompt for the text between `prefix` and `suffix`. It fails if the model has no
 * tokens for filling in the middle. */
DOPPIO_API doppio_status doppio_language_model_encode_infill(const doppio_language_model* model,
                                                             doppio_string prefix, doppio_string suffix,
                                                             doppio_tensor** tokens);
/* Gives a token's bytes, which need not be whole characters, or a control token's spelling. They live as long
 * as the model. */
DOPPIO_API doppio_status doppio_language_model_token_bytes(const doppio_language_model* model, int32_t token,
                                                           doppio_string* bytes);

/* Gives float32[count - first,vocabulary_size]: row i scores the token after tokens[first + i]. `options`
 * may be NULL. */
DOPPIO_API doppio_status doppio_language_model_logits(const doppio_language_model* model,
                                                      const int32_t* tokens, size_t count, size_t first,
                                                      const doppio_run_options* options,
                                                      doppio_tensor** logits);

/* ---- Perplexity ---- */

typedef struct doppio_perplexity {
  double perplexity;
  uint64_t chunks; /* Those that it is over. */
  uint64_t total_chunks;
  uint64_t scored_tokens;
} doppio_perplexity;

typedef struct doppio_perplexity_options {
  size_t struct_size;
  const doppio_run_options* run; /* May be NULL. */
  uint32_t chunk_length;         /* 0: 512 tokens, or the model's context if that is shorter. */
  uint32_t max_chunks;           /* 0: all. */
  /* Told the figures after each chunk. If it gives anything but 0, the call is cancelled. */
  int (*progress)(void* user, const doppio_perplexity* so_far);
  void* user;
} doppio_perplexity_options;

/* Cuts a text's tokens into whole chunks and scores the second half of each, as llama.cpp does. The result is
 * valid until this thread's next call. `options` may be NULL. */
DOPPIO_API doppio_status doppio_language_model_perplexity(const doppio_language_model* model,
                                                          const int32_t* tokens, size_t count,
                                                          const doppio_perplexity_options* options,
                                                          const doppio_perplexity** result);

/* ---- Generating ---- */

/* What a generated text is held to. docs/structured-output.md has each one's syntax and limits. */
typedef enum doppio_constraint {
  DOPPIO_CONSTRAINT_NONE = 0,
  DOPPIO_CONSTRAINT_JSON = 1, /* Any object. It has no source. */
  DOPPIO_CONSTRAINT_JSON_SCHEMA = 2,
  DOPPIO_CONSTRAINT_GBNF = 3,
  DOPPIO_CONSTRAINT_REGEX = 4,
  DOPPIO_CONSTRAINT_CHOICES = 5 /* The source is a JSON list of strings. */
} doppio_constraint;

typedef struct doppio_token_bias {
  int32_t token;
  float bias; /* Is added to its logit. Minus infinity bans it. */
} doppio_token_bias;

/* Zero turns each setting off. The constraint, biases and penalties apply first, then the temperature, top_k,
 * top_p and min_p. */
typedef struct doppio_generation_options {
  size_t struct_size;
  uint32_t max_tokens;
  float temperature; /* 0: always the likeliest token. */
  uint32_t top_k;
  float top_p;
  float min_p;
  float repeat_penalty;       /* Divides a recent token's logit, or multiplies it if it is negative. */
  float presence_penalty;     /* Is subtracted from it once, */
  float frequency_penalty;    /* and this for each time that it occurred. */
  uint32_t penalty_window;    /* How many tokens are recent, the prompt's too. 0: 64. */
  uint64_t seed;              /* 0 is a seed like any other. */
  const doppio_string* stops; /* The text ends before the first of these. */
  size_t stop_count;
  int ignore_end;    /* Not zero: go on after a token that ends a text. */
  int is_reply;      /* Not zero: the text starts afresh, so it lacks the space that starts a first token. */
  int spares_prompt; /* Not zero: the penalties count only generated tokens. */
  /* Generations with the same number get one share of the steps and of the cache between them, as the choices
   * of one request should. 0: it has a share of its own. */
  uint64_t group;
  /* It reuses only the cached pages of generations with the same key, so those with another cannot tell what
   * it read. NULL is the empty key. */
  const char* cache_key;
  /* A text that ends with DOPPIO_FINISH_END_TOKEN meets it. */
  doppio_constraint constraint;
  doppio_string constraint_source;
  const doppio_token_bias* biases;
  size_t bias_count;
  int logprobs;          /* Not zero: each piece has its token's log probability, */
  uint32_t top_logprobs; /* and those of so many of the likeliest tokens; at most 128. */
  int prompt_logprobs; /* Not zero: the first piece has the same for the prompt, none of which is then reused.
                        */
} doppio_generation_options;

/* Overwrites those of the sampling settings that the model's generation_config.json or GGUF keys give. */
DOPPIO_API doppio_status doppio_language_model_recommend(const doppio_language_model* model,
                                                         doppio_generation_options* options);

typedef enum doppio_finish {
  DOPPIO_FINISH_NOT = 0,
  DOPPIO_FINISH_END_TOKEN = 1,
  DOPPIO_FINISH_STOP_STRING = 2,
  DOPPIO_FINISH_MAX_TOKENS = 3,
  DOPPIO_FINISH_CONTEXT_FULL = 4
} doppio_finish;

typedef struct doppio_logprob {
  int32_t token;
  float logprob;
} doppio_logprob;

/* How likely the model found a token, before any of the sampling settings. */
typedef struct doppio_token_score {
  doppio_logprob own;
  const doppio_logprob* top; /* The likeliest first. */
  size_t top_count;
} doppio_token_score;

typedef struct doppio_tool_call {
  doppio_string id;
  doppio_string name;
  doppio_string arguments; /* A JSON object. */
} doppio_tool_call;

/* One generated token. */
typedef struct doppio_piece {
  int32_t token;
  /* The text that it completes, with a NUL after it: whole characters, and no part of a stop string. So it
   * may be empty, or hold what earlier tokens began. */
  doppio_string text;
  doppio_finish finish;                    /* Why it is the last, if it is. */
  uint32_t reused_tokens;                  /* How many of the prompt's tokens were in the cache. */
  const doppio_token_score* score;         /* NULL unless it was asked for. */
  const doppio_token_score* prompt_scores; /* For each of the prompt's tokens but the first. */
  size_t prompt_score_count;
  uint32_t drafted_tokens;  /* How many guesses have been tried so far, */
  uint32_t accepted_tokens; /* and how many of them were right. */
  /* The rest are for doppio_prompt_generate(). */
  doppio_string reasoning; /* Like `text`, but of what comes before the answer. */
  int is_reasoning;        /* Not zero: the token counts as reasoning. */
  /* The calls that it completes, which fit their tools' schemas. One that is cut short never comes. */
  const doppio_tool_call* calls;
  size_t call_count;
  doppio_string stop; /* With DOPPIO_FINISH_STOP_STRING, that string. */
} doppio_piece;

/* One thread at a time may use a generation. */
typedef struct doppio_generation doppio_generation;

/* Queues a prompt; nothing runs yet. `options` may be NULL. */
DOPPIO_API doppio_status doppio_generation_start(const doppio_language_model* model, const int32_t* prompt,
                                                 size_t count, const doppio_generation_options* options,
                                                 doppio_generation** generation);
/* Gives the next piece, which is valid until the next call, or NULL after the last. While it waits, it runs
 * steps for all of the model's generations. After a cancellation it may be called again. `options` may be
 * NULL. */
DOPPIO_API doppio_status doppio_generation_next(doppio_generation* generation,
                                                const doppio_run_options* options,
                                                const doppio_piece** piece);
/* Stops it, if it has not ended. Its pages stay findable for later prompts that start the same way. */
DOPPIO_API void doppio_generation_release(doppio_generation* generation);

/* What a model is doing at one moment. */
typedef struct doppio_language_activity {
  size_t struct_size;
  uint32_t running;        /* Generations that hold pages of the cache, */
  uint32_t waiting;        /* and those that do not yet. */
  uint64_t cache_tokens;   /* What the cache has room for, */
  uint64_t held_tokens;    /* and how much of that the running ones hold. */
  uint64_t preemptions;    /* How often a generation has had to give up its pages. */
  uint64_t drafted_tokens; /* These two are as in doppio_piece, for all generations. */
  uint64_t accepted_tokens;
} doppio_language_activity;

/* Fills in as much of `activity` as its struct_size says that it has. */
DOPPIO_API doppio_status doppio_language_model_get_activity(const doppio_language_model* model,
                                                            doppio_language_activity* activity);

#ifdef __cplusplus
}
#endif

#endif /* DOPPIO_LANGUAGE_H_ */
