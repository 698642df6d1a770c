// Where embeddings go as they are made.
#pragma once

#include <optional>
#include <span>

#include "core/pending_file.h"
#include "formats/json.h"

namespace doppio::cli {

// With a path, a .npy file or one of JSON lines, which appears when it is whole. Otherwise standard output:
// JSON lines, or with `is_json` one object.
class VectorOutput {
 public:
  VectorOutput(std::string path, bool is_json);

  // `record` has what a line of JSON says beside the index and the vector.
  void add(std::span<const float> vector, Json record);
  void finish(const std::vector<size_t>& cut);

 private:
  std::string npy_header() const;
  void write(std::string_view bytes);

  std::string path_;
  bool is_json_;
  bool is_npy_;
  std::optional<PendingFile> file_;
  int64_t count_ = 0;
  int64_t dimensions_ = 0;
};

}  // namespace doppio::cli
