// Files that hold one value. Errors do not name the path.
#pragma once

#include <string>

#include "graph/graph.h"

namespace doppio {

// Reads a .npy or .pb file into memory of its own. A .pb file is read as the kind of value in `expected`.
Tensor load_tensor(const std::string& path, const Facts& expected = {});

// Writes ONNX's format if the path ends in .pb, otherwise NumPy's.
void save_tensor(const std::string& path, const Tensor& tensor);

}  // namespace doppio
