// The parameters that several of OpenAI's routes have. Where a chat nests an object's members under the name
// of its type, Responses has them in the object itself; either is read.
#pragma once

#include "serve/tasks/chat.h"

namespace doppio::serve {

constexpr size_t kMostChoices = 128;

// These refuse any parameter but the shared ones and `own`. The second is for chats and completions, and
// adds the limit, the choices, the stops, the biases, and a constraint in any server's spelling.
Job start_openai_job(const Call& call, const Field& body, std::span<const Member> own);
Job start_completion_job(const Call& call, const Field& body, std::span<const Member> own);

// max_completion_tokens, or else max_tokens.
Field token_limit(const Field& body);

// "text", "json_object" or "json_schema".
void read_format(const Field& format, Job& job);

// tools, tool_choice and parallel_tool_calls.
void read_tools(const Field& body, Chat& chat);

// A string, or a list of texts and images.
void read_content(const Field& content, Chat& chat);

}  // namespace doppio::serve
