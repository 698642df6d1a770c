// How well a language model predicts a text, by llama.cpp's method: the text is cut into whole chunks, and
// the second half of each is scored.
#pragma once

#include "tasks/chat.h"

namespace doppio::tasks {

struct Perplexity {
  double value;
  int64_t chunks;  // Those that it is over.
  int64_t total_chunks;
  int64_t scored_tokens;
};

struct PerplexityOptions {
  int64_t chunk_length;                             // 0: 512, or the model's context if that is shorter.
  int64_t max_chunks;                               // 0: all.
  std::function<void(const Perplexity&)> progress;  // After each chunk.
  RunOptions run;
};

Perplexity measure_perplexity(const ChatModel& model, std::span<const int32_t> tokens,
                              const PerplexityOptions& options);

}  // namespace doppio::tasks
