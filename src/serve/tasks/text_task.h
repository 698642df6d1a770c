// What the routes that embed, rerank and classify have in common.
#pragma once

#include "serve/tasks/texts.h"

namespace doppio::serve {

constexpr size_t kMostTexts = 2048;

// One request's use of a task.
class TextTask {
 public:
  // Reads "truncate" and vLLM's "truncate_prompt_tokens", and "prompt_name". Without the first two, a text
  // that is too long is cut only if `cuts`.
  TextTask(const Call& call, const Field& body, const ServedModel& model, const doppio_task_info& info,
           bool cuts);
  TextTask(const TextTask&) = delete;
  TextTask& operator=(const TextTask&) = delete;

  static constexpr Member kParameters[] = {
      {"model"}, {"prompt_name"}, {"truncate"}, {"truncate_prompt_tokens"}, {"user"}};

  BatchOptions& options() { return options_; }
  const TextLimits& limits() const { return limits_; }
  bool cuts() const { return cuts_; }
  size_t tokens() const { return tokens_; }

  // Refuses one that is too long even to be cut.
  const std::string& read(const Field& text);

  // Counts the tokens, and refuses a text that was cut unasked. `texts` are for that error.
  void count(const std::vector<int64_t>& lengths, const std::vector<Field>& texts);

  // Adds the index, and says if the text was cut.
  Json describe(size_t index, Json entry) const;
  Response answer(const char* key, Json entries) const;

 private:
  const Call& call_;
  const ServedModel& model_;
  BatchOptions options_;
  TextLimits limits_;
  bool cuts_;
  size_t bytes_ = 0;
  std::vector<int64_t> lengths_;
  size_t tokens_ = 0;
};

}  // namespace doppio::serve
