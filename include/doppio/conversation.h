/* doppio's C API for conversations with images, tools and reasoning. doppio.h's conventions hold. */
#ifndef DOPPIO_CONVERSATION_H_
#define DOPPIO_CONVERSATION_H_

#include <doppio/language.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A list of messages, each with texts and images in any order, and of the tools that a reply may call. It
 * belongs to no model. */
typedef struct doppio_conversation doppio_conversation;

DOPPIO_API doppio_status doppio_conversation_create(doppio_conversation** conversation);
DOPPIO_API void doppio_conversation_release(doppio_conversation* conversation);

/* Starts an empty message. The role is as in doppio_message, or "tool" for a call's result. */
DOPPIO_API doppio_status doppio_conversation_add_message(doppio_conversation* conversation, const char* role);
/* These two add a copy to the end of the latest message. An image is uint8[height,width,3], as media.h gives
 * it; a conversation can have 1024. */
DOPPIO_API doppio_status doppio_conversation_add_text(doppio_conversation* conversation, doppio_string text);
DOPPIO_API doppio_status doppio_conversation_add_image(doppio_conversation* conversation,
                                                       const doppio_tensor* image);

/* These two are for the latest message, if it is the assistant's: what its pieces gave. */
DOPPIO_API doppio_status doppio_conversation_add_reasoning(doppio_conversation* conversation,
                                                           doppio_string text);
DOPPIO_API doppio_status doppio_conversation_add_call(doppio_conversation* conversation,
                                                      const doppio_tool_call* call);
/* Says which call the latest message is the result of. Without it, results follow their calls' order. */
DOPPIO_API doppio_status doppio_conversation_set_call_id(doppio_conversation* conversation, doppio_string id);

/* Offers a tool. `parameters` is a JSON Schema of an object, or empty if it takes none. */
DOPPIO_API doppio_status doppio_conversation_add_tool(doppio_conversation* conversation, doppio_string name,
                                                      doppio_string description, doppio_string parameters);

/* A conversation as one model reads it: tokens, and its images' embeddings. Any number of threads may use one
 * at once. It must be released before its model, but its generations may outlive it. */
typedef struct doppio_prompt doppio_prompt;

typedef enum doppio_tool_choice {
  DOPPIO_TOOLS_AUTO = 0,
  DOPPIO_TOOLS_NONE = 1,
  DOPPIO_TOOLS_REQUIRED = 2
} doppio_tool_choice;

typedef enum doppio_reasoning {
  DOPPIO_REASONING_DEFAULT = 0, /* As the chat template has it. */
  DOPPIO_REASONING_OFF = 1,
  DOPPIO_REASONING_ON = 2
} doppio_reasoning;

typedef struct doppio_prompt_options {
  size_t struct_size;
  const doppio_run_options* run; /* For the image encoder; may be NULL. */
  /* The model keeps its latest images' embeddings for prompts with the same key. NULL is the empty key. */
  const char* cache_key;
  doppio_tool_choice tool_choice;
  /* The names of the only tools that may be called. None: any. */
  const char* const* allowed_tools;
  size_t allowed_tool_count;
  int single_call; /* Not zero: a reply has at most one call. */
  /* These three change nothing for a model that does not reason. */
  doppio_reasoning reasoning;
  const char* reasoning_effort;     /* "low", "medium" or "high"; may be NULL. */
  uint32_t reasoning_budget;        /* The answer starts after this many tokens of reasoning. 0: no limit. */
  doppio_string template_arguments; /* A JSON object of variables for the chat template, or empty. */
  int continues; /* Not zero: the reply goes on from the last message, which is the assistant's. */
} doppio_prompt_options;

/* Applies the chat template as doppio_language_model_encode_chat() does, and runs the image encoder. Images
 * that the context cannot hold are refused before that. `options` may be NULL. */
DOPPIO_API doppio_status doppio_prompt_create(const doppio_language_model* model,
                                              const doppio_conversation* conversation,
                                              const doppio_prompt_options* options, doppio_prompt** prompt);
DOPPIO_API void doppio_prompt_release(doppio_prompt* prompt);

/* Gives int32[count]. An image's tokens only hold its place. */
DOPPIO_API doppio_status doppio_prompt_tokens(const doppio_prompt* prompt, doppio_tensor** tokens);
/* As doppio_language_model_logits(). */
DOPPIO_API doppio_status doppio_prompt_logits(const doppio_prompt* prompt, size_t first,
                                              const doppio_run_options* options, doppio_tensor** logits);
/* As doppio_generation_start(), with is_reply set. Its pieces give reasoning and calls apart from the text,
 * and a constraint holds only the text. */
DOPPIO_API doppio_status doppio_prompt_generate(const doppio_prompt* prompt,
                                                const doppio_generation_options* options,
                                                doppio_generation** generation);

#ifdef __cplusplus
}
#endif

#endif /* DOPPIO_CONVERSATION_H_ */
