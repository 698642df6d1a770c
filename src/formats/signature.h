// Naming the files that people pass by mistake.
#pragma once

#include "core/file.h"

namespace doppio {

// What a file is, such as "a GGUF model", if its first bytes tell; otherwise empty. Protobuf has no
// signature.
std::string_view recognize(Bytes bytes);

}  // namespace doppio
