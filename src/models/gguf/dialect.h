// Ollama's and BitNet's tools write GGUF files that differ from llama.cpp's, and rely on their own readers to
// know.
#pragma once

#include "models/checkpoint_index.h"

namespace doppio::models {

// Edits the keys of one checkpoint. Those of its architecture are named without that prefix.
class Dialect {
 public:
  explicit Dialect(CheckpointIndex& index)
      : metadata(index.header.metadata),
        tensors(index.tensors),
        architecture(metadata.string("general.architecture", "")) {}

  std::string full(std::string_view key) const { return architecture + '.' + std::string(key); }
  bool has(std::string_view key) const { return metadata.has(full(key)); }

  // These set a key that is missing.
  void assume(std::string_view key, double value) const;
  void assume(std::string_view key, const char* value) const;

  // If both keys are there and disagree, the old one stays, and is refused as unknown.
  void rename(std::string_view old_key, std::string_view key) const;

  int64_t token_rows() const;
  void drop_tokens_without_rows() const;

  gguf::Metadata& metadata;
  std::map<std::string, PendingTensor>& tensors;
  std::string architecture;
};

// Gives a GGUF file llama.cpp's keys and layouts, and states what its writer left implied.
void translate_dialect(CheckpointIndex& index);

// BitNet's tools pack I2_S in blocks of 64 on Arm and of 128 elsewhere, and do not record which. This makes
// them all 128.
void unify_i2s_blocks(CheckpointIndex& index);

}  // namespace doppio::models
