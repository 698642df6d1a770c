// Ollama's and BitNet's tools write GGUF files that differ from llama.cpp's, and rely on their own readers to
// know.
#pragma once

#include "llm/checkpoint_index.h"

namespace doppio::llm {

// Gives a GGUF file llama.cpp's keys and layouts, and states what its writer left implied.
void translate_dialect(CheckpointIndex& index);

// BitNet's tools pack I2_S in blocks of 64 on Arm and of 128 elsewhere, and do not record which. This makes
// them all 128.
void unify_i2s_blocks(CheckpointIndex& index);

}  // namespace doppio::llm
