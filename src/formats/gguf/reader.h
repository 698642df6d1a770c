// Reading GGUF, the file format of llama.cpp.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/encoding.h"
#include "formats/gguf/metadata.h"

namespace doppio::gguf {

struct Contents {
  Metadata metadata;
  std::map<std::string, EncodedTensor, std::less<>> tensors;  // Mapped.
  std::vector<std::string> files;
};

// Reads a file and, if it is the first of a split model, the others. Its errors do not name `path`.
Contents read(const std::string& path);

// "general.architecture" alone, which is nearly always the first key. Empty if there is none.
std::string read_architecture(const std::string& path);

}  // namespace doppio::gguf
