// What the flags say to the commands that embed, classify and rerank.
#pragma once

#include <doppio/doppio.hpp>

#include "cli/commands.h"

namespace doppio::cli {

struct TaskRequest {
  TaskOptions task;
  BatchOptions batch;
  std::string file;
  bool is_json;

  // Where a text is cut.
  uint32_t max_tokens(const doppio_task_info& model) const {
    return batch.max_tokens != 0 ? batch.max_tokens : model.max_tokens;
  }
};

// The first operand is the model. Throws UsageError if there is no other, and no --file.
TaskRequest task_request_from_flags(Operands operands);

// `flags`, and those that the three have in common.
std::vector<std::string_view> with_task_flags(std::vector<std::string_view> flags);

}  // namespace doppio::cli
