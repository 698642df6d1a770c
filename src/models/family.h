// A family of models: how its files name things, and its graph. Each has a file in families/.
#pragma once

#include "models/checkpoint.h"
#include "models/folder/names.h"
#include "nn/step.h"
#include "text/tokenizer/tokenizer_config.h"

namespace doppio::models {

struct CheckpointIndex;
class Conversion;
class DecoderGraph;
class Dialect;
class ModelGraph;
struct Head;

// Where transformers stores a family's tensors in another way than GGUF does.
struct Storage {
  bool is_transposed = false;          // The layers' matrices.
  bool norms_omit_one = false;         // They multiply by one more than they store.
  bool has_whole_final_norm = false;   // But for that one.
  bool has_interleaved_heads = false;  // GGUF's rotates neighbours, and transformers' the halves of a head.
  bool has_matrices_by_head = false;   // [heads,rows,columns]. GGUF has all their rows in one matrix.
};

// How the family is meant to be used, which holds for its ONNX exports too.
struct Usage {
  bool pads_to_context = false;
  bool has_independent_scores = false;  // For labels that are given as text.
};

struct Family {
  std::string_view model_type = {};  // config.json's name for it, if it has one.
  std::string_view architecture;     // GGUF's. Types that differ only in their files share one.

  // What transformers assumes for a key of config.json that is left out, as JSON.
  const char* defaults = "{}";
  const char* config_part = nullptr;  // The member of config.json that has the keys, if there is that member.
  tokenizers::TokenizerClass tokenizer_class = {};
  Names names = {};
  Storage storage = {};
  Usage usage = {};

  // Of the modules whose presence its layers ask about, those that a new model has. With none, it cannot be
  // trained from nothing.
  std::vector<std::string_view> new_modules = {};

  // From config.json to GGUF's keys. A family that GGUF does not have reads config.json in its graph.
  void (*convert)(Conversion&) = nullptr;

  // Gives a folder's tensors GGUF's shapes and orders, once they have its names.
  void (*rearrange)(CheckpointIndex&) = nullptr;

  // States what the writers of its GGUF files leave implied.
  void (*translate)(const Dialect&) = nullptr;

  // The graph: that of a causal language model, or that of a model which takes its whole input at once.
  Head (*decoder)(DecoderGraph&) = nullptr;
  void (*whole)(ModelGraph&) = nullptr;

  // A model that writes what it hears also has its two halves apart. The second is one step, with a cache.
  void (*sound_encoder)(ModelGraph&) = nullptr;
  void (*text_step)(ModelGraph&, nn::Step&) = nullptr;
};

using Families = std::vector<Family>;

// Null if there is none.
const Family* find_model_type(std::string_view name);
const Family* find_architecture(std::string_view name);

// The errors of these list the known ones.
const Family& family_of(const Json& config);
const Family& family_of(const Checkpoint& checkpoint);

}  // namespace doppio::models
