// How transformers' names and rows of tensors correspond to GGUF's.
#pragma once

#include <optional>

#include "llm/checkpoint.h"

namespace doppio::llm::hugging_face {

// GGUF's name for a tensor. Nothing for a buffer that follows from the configuration, or for a part of an
// image encoder.
std::optional<std::string> rename(std::string_view name, std::string_view architecture, int64_t layers);

// One of a layer's matrices.
struct Projection {
  std::string name;    // "blk.0.attn_q"
  std::string module;  // "model.layers.0.self_attn.q_proj"
  Shape shape;         // [outputs,inputs]
};

std::vector<Projection> list_projections(const Checkpoint& checkpoint, int64_t layers);

// GGUF's Llama rotates neighbours, where transformers' rotates the halves of a head. `name` is a tensor's.
bool has_interleaved_rows(const std::string& name, std::string_view architecture);

// The row that goes to `row` when each head's halves are interleaved: 0, n/2, 1, n/2 + 1...
int64_t source_of_row(int64_t row, int64_t head_size);

}  // namespace doppio::llm::hugging_face
