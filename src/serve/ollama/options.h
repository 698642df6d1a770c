// The parameters that Ollama's routes share.
#pragma once

#include "serve/tasks/job.h"

namespace doppio::serve {

// Seconds, or a text such as "1h30m". Without one, or with a negative one, the model stays.
Models::Clock::duration read_keep_alive(const Field& field);

// Refuses those that are not supported.
void check_options(const Field& options);

// Reads the model, options, format, logprobs, stream and keep_alive.
Job start_ollama_job(const Call& call, const Field& body);

}  // namespace doppio::serve
