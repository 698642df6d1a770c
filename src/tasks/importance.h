// Running a language model on a text, to write its importance matrix.
#pragma once

#include "tasks/runner.h"

namespace doppio::tasks {

struct ImportanceOptions {
  int64_t chunk_length;  // 0: 512, or the model's context if that is shorter.
  int64_t max_chunks;    // 0: all.
  uint64_t memory_limit;
  std::function<void(int64_t chunks, int64_t total_chunks)> progress;  // It may throw, to stop.
};

void write_importance(const Loader& loader, const std::string& path, std::string_view document,
                      const std::string& output_path, const ImportanceOptions& options);

}  // namespace doppio::tasks
