// Turns TensorProtos into tensors.
#pragma once

#include <map>
#include <string>

#include "core/file.h"
#include "core/tensor.h"

namespace onnx {
class SparseTensorProto;
class TensorProto;
}  // namespace onnx

namespace doppio::onnx_format {

class TensorReader {
 public:
  // For tensors that hold their own raw data, which is copied.
  TensorReader() = default;

  // For the tensors of a model that went through strip_raw_data(), which are mapped.
  TensorReader(std::string model_path, std::shared_ptr<const MappedFile> model, uint64_t memory_limit)
      : model_path_(std::move(model_path)), model_(std::move(model)), memory_limit_(memory_limit) {}

  Tensor read(const onnx::TensorProto& proto);
  Tensor read(const onnx::SparseTensorProto& proto);

 private:
  Tensor read_raw(const onnx::TensorProto& proto, DType dtype, const Shape& shape) const;
  Tensor read_external(const onnx::TensorProto& proto, DType dtype, const Shape& shape);

  std::string model_path_;
  std::shared_ptr<const MappedFile> model_;
  uint64_t memory_limit_ = 0;
  std::map<std::string, std::shared_ptr<const MappedFile>> external_files_;
};

}  // namespace doppio::onnx_format
