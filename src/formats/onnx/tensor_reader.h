// Turns TensorProtos into tensors.
#pragma once

#include <string>

#include "formats/model_file.h"

namespace onnx {
class SparseTensorProto;
class TensorProto;
}  // namespace onnx

namespace doppio::onnx_format {

class TensorReader {
 public:
  // For tensors that hold their own raw data, which is copied.
  TensorReader() = default;

  // For the tensors of a model that went through strip_raw_data(), which are mapped. External data that is
  // not in `files` is opened beside `model_path`, unless that is empty.
  TensorReader(std::string model_path, ModelFiles files, uint64_t memory_limit)
      : model_path_(std::move(model_path)),
        files_(std::move(files)),
        model_(files_.at("")),
        memory_limit_(memory_limit) {}

  const ModelFiles& files() const { return files_; }

  Tensor read(const onnx::TensorProto& proto);
  Tensor read(const onnx::SparseTensorProto& proto);

 private:
  Tensor read_raw(const onnx::TensorProto& proto, DType dtype, const Shape& shape) const;
  Tensor read_external(const onnx::TensorProto& proto, DType dtype, const Shape& shape);

  std::string model_path_;
  ModelFiles files_;
  std::shared_ptr<const MappedFile> model_;
  uint64_t memory_limit_ = 0;
};

}  // namespace doppio::onnx_format
