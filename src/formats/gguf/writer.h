// Writing GGUF, with no more of a tensor in memory than the caller holds.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "core/encoding.h"
#include "core/pending_file.h"
#include "formats/gguf/metadata.h"

namespace doppio::gguf {

struct Slot {
  std::string name;
  Shape shape;
  Encoding encoding;  // Not I2_S.

  int64_t byte_count() const;
};

// The file appears at `path` when it is committed, and never in part.
class Writer {
 public:
  Writer(const std::string& path, const Metadata& metadata, std::span<const Slot> slots);

  // Takes the slots' bytes in order, in pieces that do not span two of them.
  void append(Bytes bytes);
  void commit();

 private:
  void pad(int64_t size);

  PendingFile file_;
  Integers sizes_;
  size_t slot_ = 0;
  int64_t written_ = 0;  // Of that slot.
};

}  // namespace doppio::gguf
