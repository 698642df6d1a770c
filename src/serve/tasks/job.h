// A request to a language model, apart from any protocol, and running it.
#pragma once

#include "serve/call.h"

namespace doppio::serve {

// One choice, or the part of it that one token adds.
struct Reply {
  bool is_empty() const { return reasoning.empty() && text.empty() && calls.empty() && scores.empty(); }
  bool is_cut() const { return finish == DOPPIO_FINISH_MAX_TOKENS || finish == DOPPIO_FINISH_CONTEXT_FULL; }
  void append(Reply piece);

  bool is_start = false;
  std::string reasoning;
  std::string text;
  std::vector<ToolCall> calls;
  std::vector<TokenScore> scores;  // Not those of the reasoning.
  std::vector<TokenScore> prompt_scores;
  Finish finish = DOPPIO_FINISH_NOT;
  std::string stop;
  size_t calls_so_far = 0;  // In the choice, with these.
};

struct Usage {
  uint64_t prompt_tokens = 0;
  uint64_t cached_tokens = 0;  // Of those.
  uint64_t generated_tokens = 0;
  uint64_t reasoning_tokens = 0;  // Of those.
  std::chrono::nanoseconds prompt_time = {};
  std::chrono::nanoseconds generation_time = {};
};

// Puts a job's results into a protocol's words. It is asked either for the whole, or for a stream's parts.
class Writer {
 public:
  virtual ~Writer() = default;

  virtual Json whole(const std::vector<Reply>& choices, const Usage& usage) = 0;

  virtual const char* stream_type() const { return "text/event-stream"; }
  virtual std::string begin(const Usage&) { return ""; }
  virtual std::string add(size_t choice, const Reply& piece) = 0;
  virtual std::string keep_alive() { return ": keep-alive\n\n"; }
  virtual std::string end(const Usage& usage) = 0;
  virtual std::string fail(const std::string& error) { return event(error); }
};

struct Job {
  struct Input {
    Tokens tokens;
    std::optional<Prompt> chat = {};
  };

  const LanguageModel& language() const { return *model->language; }

  Lease model;  // First, since the prompts keep the model alive too.
  GenerationOptions options = {};
  std::string constraint_parameter = {};  // For errors.
  std::vector<Input> inputs = {};
  size_t choices_for_each = 1;
  bool only_reads = false;  // It gives no tokens.
  bool streams = false;
  std::unique_ptr<Writer> writer = nullptr;
};

// Whatever the library refuses is refused before a stream begins.
Response run_job(const Call& call, Job job);

// For the job that `read` finds in the body, which is freed before the wait.
Response run_job(const Call& call, Job (*read)(const Call& call, const Field& body));

uint64_t random_bits();
std::string random_id(std::string_view prefix);

}  // namespace doppio::serve
