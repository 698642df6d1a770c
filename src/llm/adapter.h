// Low-rank adapters (LoRA), and PEFT's folders of them.
#pragma once

#include "core/function_ref.h"
#include "llm/dimensions.h"

namespace doppio::llm {

// It adds scale x up x down to a matrix [N,K]. Both are float32, and up's rows are in the checkpoint's order.
struct Update {
  std::string module;  // transformers' name for the matrix.
  Tensor down;         // [rank,K]
  Tensor up;           // [N,rank]
  float scale;
};

struct Adapter {
  std::map<std::string, Update> updates;  // By the matrix's name, such as "blk.0.attn_q".
  std::string config;                     // adapter_config.json

  uint64_t byte_count() const;
};

// The names of an update's constants in a graph.
inline std::string down_name(const std::string& matrix) { return matrix + ".lora_a"; }
inline std::string up_name(const std::string& matrix) { return matrix + ".lora_b"; }

struct AdapterRecipe {
  std::string base_model;
  int64_t rank;
  double alpha;
  std::vector<std::string> modules;  // Ends of transformers' names. With none, all of the layers' matrices.
};

// One that changes nothing yet, as PEFT starts it. `draw` gives numbers from -1 to 1.
Adapter make_adapter(const Checkpoint& checkpoint, const AdapterRecipe& recipe, FunctionRef<float()> draw);

// These errors name their files.
Adapter read_adapter(const Checkpoint& checkpoint, const std::string& folder);
void write_adapter(const Checkpoint& checkpoint, const Adapter& adapter, const std::string& folder);

// Makes the folder if it is missing, and fails unless write_adapter() could write there.
void prepare_adapter_folder(const std::string& folder);

}  // namespace doppio::llm
