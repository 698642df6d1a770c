// How transformers' names and rows of tensors correspond to GGUF's.
#pragma once

#include <optional>

#include "models/checkpoint.h"

namespace doppio::models {

struct Family;

// transformers' name for a module, and GGUF's.
using Renaming = std::pair<std::string_view, std::string_view>;

// Without a stack, tensors keep transformers' names, but for the wrappers.
struct Names {
  std::vector<std::string_view> wrappers = {};  // What classes with a head put first. They go in this order.
  std::vector<const char*> ignored = {};        // Patterns of buffers, and of parts that doppio does not run.
  std::vector<Renaming> model = {};
  std::string_view stack = {};  // The list of layers, which is GGUF's "blk".

  // The first that matches counts. A parameter that is no module's weight or bias has its whole name here,
  // and a star stands for the number of an expert or a shard.
  std::vector<Renaming> layer = {};

  std::string_view rearranged =
      {};  // What starts the modules that GGUF reorders, and so no adapter can change.

  // The modules of a multi-token head, around its layer. Without `draft_layer`, which starts that layer's
  // names, both are in the stack, after the last layer.
  std::vector<Renaming> draft_head = {};
  std::string_view draft_layer = {};

  // Puts these first in `layer`.
  void add(std::initializer_list<Renaming> renamings) { layer.insert(layer.begin(), renamings); }

  // Llama's, which most decoders share; those with a norm after each block too; those with the usual names
  // for experts; and those with DeepSeek's for shared ones.
  static Names of_decoders();
  static Names of_twice_normed_decoders();
  static Names of_mixtures();
  static Names of_shared_mixtures();
};

// A tensor's name in the checkpoint, or nothing if it is ignored, as those of so many layers after the last
// are.
std::optional<std::string> rename(std::string_view name, const Family& family, int64_t layers,
                                  int64_t skipped_layers = 0);

// The same for a tensor of the multi-token head. Nothing for any other.
std::optional<std::string> rename_in_draft_head(std::string_view name, const Family& family, int64_t layers);

// One of a layer's matrices.
struct Projection {
  std::string name;    // "blk.0.attn_q"
  std::string module;  // "model.layers.0.self_attn.q_proj"
  Shape shape;         // [outputs,inputs]
};

std::vector<Projection> list_projections(const Checkpoint& checkpoint, int64_t layers);

// Whether the tensor `name` has its rows in another order in GGUF.
bool has_interleaved_rows(const std::string& name, const Family& family);

// The row that goes to `row` when each head's halves are interleaved: 0, n/2, 1, n/2 + 1...
int64_t source_of_row(int64_t row, int64_t head_size);

}  // namespace doppio::models
