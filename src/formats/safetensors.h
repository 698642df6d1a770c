// Hugging Face's file of tensors: the header's length, a JSON header, and the elements.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/function_ref.h"
#include "core/tensor.h"

namespace doppio::safetensors {

struct Entry {
  DType dtype;
  Shape shape;
  Tensor bytes;  // uint8[size], mapped. It may be unaligned for `dtype`.
};

using Entries = std::map<std::string, Entry>;

// Its errors do not name the path.
Entries read_file(const std::string& path);

using Metadata = std::map<std::string, std::string>;
Metadata read_metadata(const std::string& path);

// Atomically writes float32 tensors. `fetch` gives each one's elements, when their turn comes.
void write_floats(const std::string& path, const Metadata& metadata,
                  const std::map<std::string, Shape>& shapes,
                  FunctionRef<Tensor(const std::string& name)> fetch);

// Reads a folder's model.safetensors, or else the files that model.safetensors.index.json lists, and appends
// the paths that it read to `files`. Its errors name the file, but not the folder.
Entries read_folder(const std::string& folder, std::vector<std::string>& files);

}  // namespace doppio::safetensors
