// The files that are published with a model, such as config.json.
#pragma once

#include <string>
#include <string_view>

#include "core/function_ref.h"
#include "formats/json.h"

namespace doppio::api {

// The file `name` beside `model`, or in it if it is a folder; or, as for onnx/model.onnx, in the folder
// above. Empty if there is none.
std::string find_companion(const std::string& model, std::string_view name);

// Hands `read` the JSON file at `path`, and puts that path before any error.
void read_companion(const std::string& path, FunctionRef<void(const Json&)> read);

}  // namespace doppio::api
