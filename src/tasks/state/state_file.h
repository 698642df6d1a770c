// The container of a saved state: numbered sections and a JSON index, each with a checksum. docs/state.md
// specifies it.
#pragma once

#include <vector>

#include "core/pending_file.h"
#include "core/tensor.h"
#include "formats/json.h"
#include "tasks/state/digest.h"

namespace doppio::tasks::state {

// Sections are written as they come, so a cache need not fit in memory twice. Errors name the path.
class FileWriter {
 public:
  explicit FileWriter(const std::string& path);

  // Starts a section, and gives its number.
  int64_t add(Bytes start = {});
  void append(Bytes more);

  // `index` is an object. The file appears only now.
  void commit(Json index);

 private:
  struct Section {
    int64_t size = 0;
    Digest digest = {};
  };

  PendingFile file_;
  std::vector<Section> sections_;
};

// Errors do not name the path.
class FileReader {
 public:
  // Checks every checksum.
  explicit FileReader(std::shared_ptr<const MappedFile> file);

  const Json& index() const { return index_; }

  // `number` is one of the index's values.
  Bytes section(const Json& number) const;

  // A copy of a section, which must be of that size.
  Tensor tensor(const Json& number, DType dtype, const Shape& shape) const;

  void expect_unchanged() const;

 private:
  std::shared_ptr<const MappedFile> file_;
  Json index_;
  std::vector<Bytes> sections_;
};

[[noreturn]] void fail_as_damaged(std::string_view detail);

}  // namespace doppio::tasks::state
