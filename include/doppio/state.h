/* doppio's C API for saving a conversation with what a language model has computed of it, and resuming it.
 * doppio.h's conventions hold. Other threads' generations wait while the cache is copied.
 *
 * The model's first call of any of these reads all of its files, to know it again by their contents. */
#ifndef DOPPIO_STATE_H_
#define DOPPIO_STATE_H_

#include <doppio/conversation.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Saves the messages and tools, and what the model's cache holds of them now: it does not read the rest.
 * `options` are those of the conversation's prompts, or NULL. The file is replaced atomically, and only its
 * owner can read it. */
DOPPIO_API doppio_status doppio_state_save(const doppio_language_model* model,
                                           const doppio_conversation* conversation,
                                           const doppio_prompt_options* options, const char* path);

typedef struct doppio_state_options {
  size_t struct_size;
  const doppio_run_options* run; /* May be NULL. */
  const char* cache_key;         /* That of the generations which go on from it. NULL is the empty key. */
} doppio_state_options;

/* The same for a plain text, such as a prompt and what was generated after it. `options` may be NULL. */
DOPPIO_API doppio_status doppio_state_save_tokens(const doppio_language_model* model, const int32_t* tokens,
                                                  size_t count, const doppio_state_options* options,
                                                  const char* path);

typedef struct doppio_state doppio_state;

/* Puts the saved cache back in the model's, where prompts with the same start find it. A file of another
 * model, adapter or image encoder gives DOPPIO_ERROR_INVALID_ARGUMENT. If only its cache cannot be used, the
 * model's `notice` hears why, and the next prompt is read from its start. `options` may be NULL. */
DOPPIO_API doppio_status doppio_state_load(const doppio_language_model* model, const char* path,
                                           const doppio_state_options* options, doppio_state** state);
DOPPIO_API void doppio_state_release(doppio_state* state);

/* Gives a new conversation with the saved messages and tools, to add the next message to. */
DOPPIO_API doppio_status doppio_state_conversation(const doppio_state* state,
                                                   doppio_conversation** conversation);

typedef struct doppio_saved_message {
  const char* role;
  doppio_string text;
  const size_t* image_offsets; /* Where each of its images stands in the text, in order. */
  size_t image_count;
  doppio_string reasoning;
  const doppio_tool_call* calls;
  size_t call_count;
  doppio_string call_id;
} doppio_saved_message;

typedef struct doppio_saved_tool {
  doppio_string name;
  doppio_string description;
  doppio_string parameters;
} doppio_saved_tool;

typedef struct doppio_state_info {
  const doppio_saved_message* messages;
  size_t message_count;
  const doppio_saved_tool* tools;
  size_t tool_count;
  const int32_t* tokens; /* Those of doppio_state_save_tokens(); none for a conversation. */
  size_t token_count;
  size_t cached_tokens; /* How many the next prompt need not read. */
} doppio_state_info;

/* It lives as long as the state. */
DOPPIO_API const doppio_state_info* doppio_state_get_info(const doppio_state* state);

/* Gives a copy of an image. They are numbered through all the messages, from 0. */
DOPPIO_API doppio_status doppio_state_image(const doppio_state* state, size_t index, doppio_tensor** image);

#ifdef __cplusplus
}
#endif

#endif /* DOPPIO_STATE_H_ */
