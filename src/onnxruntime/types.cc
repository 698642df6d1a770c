#include "onnxruntime/types.h"

#include <algorithm>

#include "onnxruntime/entry.h"

namespace doppio::ort {
namespace {

// The element types have ONNX's numbers up to here, and then another order.
constexpr ElementType kFirstReordered = 24;
constexpr std::array kReordered = {DOPPIO_UINT2, DOPPIO_INT2, DOPPIO_FLOAT8_E8M0};

void set_element_type(TensorInfo& info, ElementType type) { info.type = type; }

void set_dimensions(TensorInfo& info, const int64_t* sizes, size_t rank) {
  const auto shape = list_of(sizes, rank);
  if (std::any_of(shape.begin(), shape.end(), [](int64_t size) { return size < -1; }))
    reject("a dimension must be -1 or more");
  info.shape.assign(shape.begin(), shape.end());
  info.has_shape = true;
}

void set_dim_names(TensorInfo& info, const char* const* names, size_t count) {
  info.dim_names.clear();
  for (const char* name : list_of(names, count)) info.dim_names.emplace_back(&required(name));
  if (info.shape.size() < count) info.shape.resize(count, -1);
  info.has_shape = true;
}

void get_rank(const TensorInfo& info, size_t& result) { result = info.shape.size(); }

void get_dimensions(const TensorInfo& info, int64_t* sizes, size_t room) {
  const auto result = list_of(sizes, std::min(room, info.shape.size()));
  std::copy_n(info.shape.begin(), result.size(), result.begin());
}

void get_dim_names(const TensorInfo& info, const char** names, size_t room) {
  const auto result = list_of(names, std::min(room, info.shape.size()));
  for (size_t axis = 0; axis < result.size(); ++axis)
    result[axis] = axis < info.dim_names.size() ? info.dim_names[axis].c_str() : "";
}

// It is -1, as a size_t, if a dimension is dynamic.
void get_element_count(const TensorInfo& info, size_t& result) {
  int64_t count = 1;
  for (const int64_t size : info.shape) {
    if (size < 0 || count < 0) {
      count = -1;
    } else if (__builtin_mul_overflow(count, size, &count)) {
      reject("the shape has too many elements");
    }
  }
  result = static_cast<size_t>(count);
}

bool has_known_shape(const TensorInfo* info) noexcept { return info != nullptr && info->has_shape; }

void cast_to_tensor(const TypeInfo& info, const TensorInfo*& result) {
  result = info.kind == Kind::kTensor ? &info.tensor : nullptr;
}

template <Kind kind>
void cast_to(const TypeInfo& info, const TypeInfo*& result) {
  result = info.kind == kind ? &info : nullptr;
}

void get_content(const TypeInfo& info, TypeInfo*& result) {
  result = new TypeInfo(required(info.content.get()));
}

// doppio keeps no denotations.
void get_denotation(const TypeInfo& /*info*/, const char*& text, size_t& length) {
  text = "";
  length = 0;
}

}  // namespace

ElementType element_type_of(DType dtype) {
  const auto found = std::find(kReordered.begin(), kReordered.end(), dtype);
  if (found == kReordered.end()) return dtype;
  return kFirstReordered + static_cast<ElementType>(found - kReordered.begin());
}

DType dtype_for(ElementType type) {
  if (type <= 0 || type >= kFirstReordered + std::ssize(kReordered))
    reject("no element type has the number " + std::to_string(type));
  return type < kFirstReordered ? static_cast<DType>(type) : kReordered[type - kFirstReordered];
}

TypeInfo TypeInfo::holding(Kind kind, TypeInfo content) {
  return {.kind = kind, .content = std::make_shared<TypeInfo>(std::move(content))};
}

TypeInfo TypeInfo::of_map(DType key, DType value) {
  TypeInfo map = holding(Kind::kMap, of_any_shape(value));
  map.key_type = element_type_of(key);
  return map;
}

TypeInfo TypeInfo::of_port(const Port& port, TensorInfo tensor) {
  TypeInfo info = of_tensor(std::move(tensor));
  if (port.dtype == DOPPIO_MAP) info = of_map(port.key_dtype, port.value_dtype);
  if (port.dtype == DOPPIO_SEQUENCE) {
    const bool holds_maps = port.item_dtype == DOPPIO_MAP;
    info = holding(Kind::kSequence,
                   holds_maps ? of_map(port.key_dtype, port.value_dtype) : of_any_shape(port.item_dtype));
  }
  return port.is_optional != 0 ? holding(Kind::kOptional, info) : info;
}

void add_type_entries(Table& table) {
  table.add_constructor<TensorInfo>("CreateTensorTypeAndShapeInfo");
  table.add_destructor<TensorInfo>("ReleaseTensorTypeAndShapeInfo");
  table.add<set_element_type>("SetTensorElementType");
  table.add<set_dimensions>("SetDimensions");
  table.add<set_dim_names>("SetSymbolicDimensions");
  table.add_getter<&TensorInfo::type>("GetTensorElementType");
  table.add<get_rank>("GetDimensionsCount");
  table.add<get_dimensions>("GetDimensions");
  table.add<get_dim_names>("GetSymbolicDimensions");
  table.add<get_element_count>("GetTensorShapeElementCount");
  table.add_plain("TensorTypeAndShape_HasShape", has_known_shape);

  table.add_getter<&TypeInfo::kind>("GetOnnxTypeFromTypeInfo");
  table.add<get_denotation>("GetDenotationFromTypeInfo");
  table.add<cast_to_tensor>("CastTypeInfoToTensorInfo");
  table.add<cast_to<Kind::kSequence>>("CastTypeInfoToSequenceTypeInfo");
  table.add<cast_to<Kind::kMap>>("CastTypeInfoToMapTypeInfo");
  table.add<cast_to<Kind::kOptional>>("CastTypeInfoToOptionalTypeInfo");
  table.add_getter<&TypeInfo::key_type>("GetMapKeyType");
  for (const char* name : {"GetMapValueType", "GetSequenceElementType", "GetOptionalContainedTypeInfo"})
    table.add<get_content>(name);
  for (const char* name : {"ReleaseTypeInfo", "ReleaseMapTypeInfo", "ReleaseSequenceTypeInfo"})
    table.add_destructor<TypeInfo>(name);
}

}  // namespace doppio::ort
