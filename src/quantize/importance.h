// An importance matrix: the mean squared input of each column of a model's matrices, in llama.cpp's files.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "core/shape.h"

namespace doppio::quantize {

// One tensor's. A stack of matrices has each one's columns in turn.
struct SquaredInputs {
  std::vector<double> sums;
  std::vector<double> counts;  // Of the tokens: one, or one for each expert.
};

struct MeasuredImportance {
  std::map<std::string, SquaredInputs> tensors;
  int64_t chunks = 0;
  int64_t chunk_length = 0;

  // As GGUF.
  void write(const std::string& path) const;
};

class Importance {
 public:
  Importance() = default;

  // From GGUF, or llama.cpp's older .dat format. Its errors do not name `path`.
  explicit Importance(const std::string& path);

  int64_t size() const { return std::ssize(means_); }

  // Each matrix's columns in turn. Empty if the file has none for this tensor; fails if they do not fit it.
  std::span<const float> of(const std::string& name, const Shape& shape) const;

 private:
  void read_gguf(const std::string& path);
  void read_dat(std::span<const std::byte> bytes);
  void add(const std::string& name, std::vector<float> sums, const std::vector<float>& counts);

  std::map<std::string, std::vector<float>> means_;
};

}  // namespace doppio::quantize
