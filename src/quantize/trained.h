// Writing a language model whose weights were all trained, as a GGUF file.
#pragma once

#include "models/trained_weights.h"

namespace doppio::quantize {

// Ternary matrices are rounded as in training, and packed; the model's other matrices are then float16. All
// else is float32. `value_of` gives each parameter.
void write_trained_model(const std::string& path, const models::Checkpoint& checkpoint,
                         const std::map<std::string, models::Parameter>& parameters,
                         FunctionRef<Tensor(const std::string& name)> value_of);

}  // namespace doppio::quantize
