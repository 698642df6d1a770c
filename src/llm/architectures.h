// Each architecture is one function, from a network's parts to its logits.
#pragma once

#include "llm/network.h"

namespace doppio::llm {

using Architecture = Term (*)(Network&);

// By GGUF's name for it. The error lists the known ones.
Architecture find_architecture(std::string_view name);

}  // namespace doppio::llm
