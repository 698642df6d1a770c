// NumPy's .npy files, versions 1 to 3.
#pragma once

#include "core/file.h"
#include "core/tensor.h"

namespace doppio {

bool is_npy(Bytes bytes);

// A row-major copy in this machine's byte order. Text becomes UTF-8.
Tensor read_npy(Bytes bytes);

// The same, but left in the file if that has it so.
Tensor map_npy(const std::shared_ptr<const MappedFile>& file);

void write_npy(const std::string& path, const Tensor& tensor);

}  // namespace doppio
