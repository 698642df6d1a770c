// Writing a language model as a GGUF file with smaller weights.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

namespace doppio::quantize {

struct Progress {
  double fraction;

  // Given once for each tensor, when it is written.
  const char* tensor = nullptr;
  const char* type = nullptr;
  int64_t weights = 0;
  int64_t bytes = 0;
  double error = 0;  // As a share of the tensor's norm.
};

struct LanguageOptions {
  std::string type;
  std::optional<std::string> importance = {};  // The path of an importance matrix.
  double bits_per_weight = 0;                  // "adaptive" takes exactly one of these.
  double largest_error = 0;
  int threads = 1;
  std::optional<std::string> adapter = {};  // The folder of one to merge.
  std::function<void(const std::string&)> notice;
  std::function<void(const Progress&)> progress;  // It may throw, to stop.
};

void quantize_language_model(const std::string& path, const std::string& output_path,
                             const LanguageOptions& options);

}  // namespace doppio::quantize
