// Which files a model may name as its external data.
#pragma once

#include <string>

namespace doppio::onnx_format {

// The real path of `location`. With symbolic links followed, it must lie in the model's folder or, if the
// model is itself a link, in the folder of the file that it links to. In Hugging Face's cache, it may be any
// blob.
std::string resolve_external_path(const std::string& model_path, const std::string& location);

}  // namespace doppio::onnx_format
