// The files that a model keeps its weights in.
#pragma once

#include <set>
#include <string>

#include "core/file.h"

namespace doppio::onnx_format {

// As the model spells them. It reads no weights.
std::set<std::string> find_external_locations(Bytes model);

}  // namespace doppio::onnx_format
