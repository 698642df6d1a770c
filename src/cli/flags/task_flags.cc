#include "cli/flags/task_flags.h"

#include <gflags/gflags.h>

#include "cli/flags/flags.h"
#include "cli/flags/media_flags.h"
#include "cli/flags/model_flags.h"
#include "cli/usage_error.h"

DEFINE_string(file, "",
              "FILE: more texts, one a line, from FILE or from standard input for -; a .jsonl file has JSON; "
              "for speak, the whole text");
DEFINE_string(prompt_name, "", "NAME (query document): put the model's prompt of that name before each text");

namespace doppio::cli {

TaskRequest task_request_from_flags(Operands operands) {
  if (operands.size() < 2 && FLAGS_file.empty())
    throw UsageError("there is nothing to work on: give some input, or --file");
  if (was_given("prompt")) refuse_flags({"prompt-name"}, "--prompt");
  refuse_zero("max-tokens", FLAGS_max_tokens);
  TaskRequest request = {
      {model_options_from_flags(), preprocessor_options_from_flags()}, {}, FLAGS_file, FLAGS_json};
  if (was_given("prompt")) request.batch.prompt = FLAGS_prompt;
  if (was_given("prompt-name")) request.batch.prompt_name = FLAGS_prompt_name;
  request.batch.max_tokens = FLAGS_max_tokens;
  return request;
}

std::vector<std::string_view> with_task_flags(std::vector<std::string_view> flags) {
  flags.insert(flags.end(), {"file", "prompt", "prompt-name", "max-tokens", "device", "threads", "precision",
                             "reference", "memory-limit", "json"});
  return flags;
}

}  // namespace doppio::cli
