// A language model's files, in one convention.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "core/encoding.h"
#include "formats/gguf/metadata.h"

namespace doppio::llm {

// Keys, tensor names and layouts are GGUF's. A Hugging Face folder is presented as the GGUF file that it
// converts to; docs/model-files.md lists what that changes.
struct Checkpoint {
  gguf::Metadata metadata;
  std::map<std::string, EncodedTensor, std::less<>> tensors;
  std::vector<std::string> files = {};  // Every file that was read.
  bool has_unused_image_encoder = false;
};

// Opens a GGUF file (the first, if it is split) or a Hugging Face folder. Its errors do not name `path`.
Checkpoint open_checkpoint(const std::string& path);

}  // namespace doppio::llm
