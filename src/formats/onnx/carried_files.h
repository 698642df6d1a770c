// Text files in an ONNX model's metadata.
#pragma once

#include <map>
#include <string>

#include "core/file.h"

namespace doppio::onnx_format {

// The key of each is this and its name.
constexpr std::string_view kCarriedFilePrefix = "doppio.file:";

// Their contents by name. None if `model` is no ONNX file.
std::map<std::string, std::string> read_carried_files(Bytes model);

}  // namespace doppio::onnx_format
