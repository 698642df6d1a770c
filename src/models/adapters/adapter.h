// Low-rank adapters (LoRA), and PEFT's folders of them.
#pragma once

#include "core/function_ref.h"
#include "models/dimensions.h"

namespace doppio::models {

struct Adapter {
  nn::Updates updates;                         // Each one's `up` has its rows in the checkpoint's order.
  std::map<std::string, std::string> modules;  // transformers' names for their matrices.
  std::string config;                          // adapter_config.json

  uint64_t byte_count() const;
};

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

}  // namespace doppio::models
