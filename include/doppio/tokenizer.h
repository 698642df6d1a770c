/* doppio's C API for Hugging Face's tokenizer.json: BPE, WordPiece and Unigram. doppio.h's conventions hold.
 * Text is UTF-8. */
#ifndef DOPPIO_TOKENIZER_H_
#define DOPPIO_TOKENIZER_H_

#include <doppio/doppio.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Any number of threads may use one at once. */
typedef struct doppio_tokenizer doppio_tokenizer;

/* `path` is a .json file, a folder with a tokenizer.json, or a model that has one beside it or in the folder
 * above. If there is none, the status is DOPPIO_ERROR_IO. transformers' files beside it, such as
 * tokenizer_config.json, add their tokens and options. */
DOPPIO_API doppio_status doppio_tokenizer_load(const char* path, doppio_tokenizer** tokenizer);
DOPPIO_API void doppio_tokenizer_release(doppio_tokenizer* tokenizer);

typedef struct doppio_tokenizer_info {
  uint32_t vocabulary_size;
  int32_t pad_token; /* -1 if there is none. */
  /* The most tokens that the model takes: tokenizer_config.json's model_max_length, or else the length that
   * tokenizer.json truncates to. 0 if neither says. */
  uint32_t max_tokens;
} doppio_tokenizer_info;

/* It lives as long as the tokeniser. */
DOPPIO_API const doppio_tokenizer_info* doppio_tokenizer_get_info(const doppio_tokenizer* tokenizer);

/* Gives int32[count] twice: the ids, with those that the model wants around a text, and each one's type id.
 * `second` is the other text of a pair, or NULL; `types` may be NULL. It neither truncates nor pads. */
DOPPIO_API doppio_status doppio_tokenizer_encode(const doppio_tokenizer* tokenizer, doppio_string text,
                                                 const doppio_string* second, doppio_tensor** tokens,
                                                 doppio_tensor** types);
/* Gives one string, without special tokens. */
DOPPIO_API doppio_status doppio_tokenizer_decode(const doppio_tokenizer* tokenizer, const int32_t* tokens,
                                                 size_t count, doppio_tensor** text);

#ifdef __cplusplus
}
#endif

#endif /* DOPPIO_TOKENIZER_H_ */
