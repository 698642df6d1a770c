// The parameters of a job that the protocols spell alike. Each protocol first refuses those that it lacks.
#pragma once

#include "serve/tasks/job.h"

namespace doppio::serve {

// A job for the body's model, with the sampling that the model recommends over `defaults`, and with the
// client's place in the prompt cache. `user` tells apart the clients of one connection.
Job start_job(const Call& call, const Field& body, const Field& user,
              GenerationOptions defaults = {.temperature = 1, .penalty_window = UINT32_MAX});

// The temperature, top_k, top_p, min_p, the penalties and the seed.
void read_sampling(const Field& settings, GenerationOptions& options);

// A string or a list.
std::vector<std::string> read_stops(const Field& field);

// `alternatives` is how many of the likeliest tokens come with each.
void ask_for_scores(const Field& alternatives, GenerationOptions& options);

// The flag logprobs, and top_logprobs.
void read_scores(const Field& body, GenerationOptions& options);

// It refuses a second one. The source is text, or JSON for a schema or choices; kind JSON has none.
void constrain(Job& job, doppio_constraint kind, const Field& source);

}  // namespace doppio::serve
