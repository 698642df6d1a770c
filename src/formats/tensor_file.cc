#include "formats/tensor_file.h"

#include "core/error.h"
#include "core/pending_file.h"
#include "formats/npy.h"
#include "formats/onnx/value_file.h"
#include "formats/signature.h"

namespace doppio {

Tensor load_tensor(const std::string& path, const Facts& expected) {
  const auto file = MappedFile::open(path);
  if (is_npy(file->bytes())) return read_npy(file->bytes());

  const std::string_view found = recognize(file->bytes());
  if (path.ends_with(".pb") && (found.empty() || file->bytes().empty())) {
    return onnx_format::read_value(file->bytes(), expected);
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
