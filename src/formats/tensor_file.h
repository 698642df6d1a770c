// Files that hold one value, or in a .npz several. Errors do not name the path.
#pragma once

#include <optional>
#include <string>

#include "formats/zip/archive.h"
#include "graph/graph.h"

namespace doppio {

// A file, or FILE.npz:ARRAY.
struct TensorPath {
  static TensorPath parse(const std::string& path);

  std::string file;
  std::optional<std::string> array;
};

struct TensorRequest {
  const ZipModule& (*open_zip)();
  uint64_t memory_limit;       // For an array of a .npz.
  std::string name = {};       // Which of a .npz's arrays, unless the path says so or there is only one.
  Facts expected = {};         // The kind of value in a .pb file.
  bool stays_on_disk = false;  // If it is a .npy file that is laid out as a tensor is.
};

Tensor load_tensor(const TensorPath& path, const TensorRequest& request);

// Writes ONNX's format if the path ends in .pb, otherwise NumPy's.
void save_tensor(const std::string& path, const Tensor& tensor);

}  // namespace doppio
