// doppio train, for a language model.
#pragma once

#include <doppio/doppio.hpp>

#include "cli/commands.h"

namespace doppio::cli {

// What the flags and the operands after the model say.
struct AdapterJob {
  std::string text;
  AdapterOptions options;
};

AdapterJob read_adapter_job(Operands files);

// For an ONNX model.
void refuse_adapter_flags();

}  // namespace doppio::cli
