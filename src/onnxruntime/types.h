// OrtTypeInfo and OrtTensorTypeAndShapeInfo.
#pragma once

#include <doppio/tensor.hpp>

namespace doppio::ort {

enum class Kind : int { kUnknown = 0, kTensor = 1, kSequence = 2, kMap = 3, kOptional = 6 };

// ONNXTensorElementDataType.
using ElementType = int;

ElementType element_type_of(DType dtype);
DType dtype_for(ElementType type);  // Throws if there is none.

struct TensorInfo {
  ElementType type = 0;
  Shape shape = {};
  std::vector<std::string> dim_names = {};  // It may be shorter than the shape.
  bool has_shape = false;
};

// It is also OrtSequenceTypeInfo, OrtMapTypeInfo and OrtOptionalTypeInfo.
struct TypeInfo {
  static TypeInfo of_tensor(TensorInfo tensor) {
    return {.kind = Kind::kTensor, .tensor = std::move(tensor)};
  }
  static TypeInfo of_any_shape(DType dtype) { return of_tensor({element_type_of(dtype)}); }
  static TypeInfo of_map(DType key, DType value);
  static TypeInfo holding(Kind kind, TypeInfo content);
  static TypeInfo of_port(const Port& port, TensorInfo tensor);

  Kind kind = Kind::kUnknown;
  TensorInfo tensor = {};
  ElementType key_type = 0;
  std::shared_ptr<const TypeInfo> content = nullptr;  // Of a sequence, an optional, or a map's values.
};

}  // namespace doppio::ort
