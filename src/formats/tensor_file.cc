#include "formats/tensor_file.h"

#include <unistd.h>

#include "core/error.h"
#include "core/pending_file.h"
#include "formats/npy.h"
#include "formats/npz.h"
#include "formats/onnx/value_file.h"
#include "formats/signature.h"

namespace doppio {

TensorPath TensorPath::parse(const std::string& path) {
  constexpr std::string_view kMark = ".npz:";
  const size_t mark = path.rfind(kMark);
  if (mark == std::string::npos || access(path.c_str(), F_OK) == 0) return {path, std::nullopt};
  return {path.substr(0, mark + kMark.size() - 1), path.substr(mark + kMark.size())};
}

Tensor load_tensor(const TensorPath& path, const TensorRequest& request) {
  const auto file = MappedFile::open(path.file);
  if (is_zip(file->bytes())) {
    const Npz arrays(file->bytes(), request.open_zip());
    if (!path.array && arrays.names().size() > 1 && !arrays.has(request.name))
      reject("it has the arrays {}; choose one, as in {}:{:.100}", arrays.list_names(), path.file,
             arrays.names()[0]);
    return arrays.read(path.array.value_or(arrays.has(request.name) ? request.name : arrays.names()[0]),
                       request.memory_limit);
  }
  if (path.array) fail(Fault::kInvalidFile, "expected a NumPy .npz file");
  if (is_npy(file->bytes())) return request.stays_on_disk ? map_npy(file) : read_npy(file->bytes());

  const std::string_view found = recognize(file->bytes());
  if (path.file.ends_with(".pb") && (found.empty() || file->bytes().empty())) {
    return onnx_format::read_value(file->bytes(), request.expected);
  }
  fail(Fault::kInvalidFile, "expected a NumPy .npy or an ONNX .pb tensor, but this is {}",
       found.empty() ? "neither" : found);
}

void save_tensor(const std::string& path, const Tensor& tensor) {
  if (path.ends_with(".pb")) {
    write_file(path, {bytes_of(onnx_format::serialize_value(tensor))});
  } else {
    write_npy(path, tensor);
  }
}

}  // namespace doppio
