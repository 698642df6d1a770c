// XXH3's 128 bits, of bytes that come in pieces.
#pragma once

#include <memory>
#include <string>

#include "core/file.h"

namespace doppio::tasks::state {

class Digest {
 public:
  Digest();

  void add(Bytes bytes);

  // For a range of a file, whose pages are given back as they are read.
  void add_mapped(const MappedFile& file, Bytes range);

  std::string hex() const;

 private:
  std::unique_ptr<void, void (*)(void*)> state_;
};

}  // namespace doppio::tasks::state
