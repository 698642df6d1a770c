#include "core/dtype.h"

#include <iterator>

#include "core/error.h"

namespace doppio {
namespace {

enum class Kind { kOther, kFloating, kSigned, kUnsigned };

struct Description {
  const char* name;
  int bits;
  Kind kind;
};

// Indexed by DType.
constexpr Description kElementTypes[] = {
    {"undefined", 0, Kind::kOther},
    {"float32", 32, Kind::kFloating},
    {"uint8", 8, Kind::kUnsigned},
    {"int8", 8, Kind::kSigned},
    {"uint16", 16, Kind::kUnsigned},
    {"int16", 16, Kind::kSigned},
    {"int32", 32, Kind::kSigned},
    {"int64", 64, Kind::kSigned},
    {"string", 8 * sizeof(void*), Kind::kOther},
    {"bool", 8, Kind::kOther},
    {"float16", 16, Kind::kFloating},
    {"float64", 64, Kind::kFloating},
    {"uint32", 32, Kind::kUnsigned},
    {"uint64", 64, Kind::kUnsigned},
    {"complex64", 64, Kind::kOther},
    {"complex128", 128, Kind::kOther},
    {"bfloat16", 16, Kind::kFloating},
    {"float8_e4m3fn", 8, Kind::kFloating},
    {"float8_e4m3fnuz", 8, Kind::kFloating},
    {"float8_e5m2", 8, Kind::kFloating},
    {"float8_e5m2fnuz", 8, Kind::kFloating},
    {"uint4", 4, Kind::kUnsigned},
    {"int4", 4, Kind::kSigned},
    {"float4_e2m1", 4, Kind::kFloating},
    {"float8_e8m0", 8, Kind::kFloating},
    {"uint2", 2, Kind::kUnsigned},
    {"int2", 2, Kind::kSigned},
};

Description description_of(DType dtype) {
  if (dtype == DType::kSequence) return {"sequence", 0, Kind::kOther};
  if (dtype == DType::kNone) return {"none", 0, Kind::kOther};
  if (dtype == DType::kMap) return {"map", 0, Kind::kOther};
  const auto index = static_cast<size_t>(dtype);
  return kElementTypes[index < std::size(kElementTypes) ? index : 0];
}

}  // namespace

DType dtype_from_onnx(int64_t number) {
  if (number <= 0 || number >= std::ssize(kElementTypes)) {
    fail(Fault::kUnsupported, "element type {} is unknown", number);
  }
  return static_cast<DType>(number);
}

const char* name_of(DType dtype) { return description_of(dtype).name; }

int bit_count(DType dtype) { return description_of(dtype).bits; }

bool is_floating(DType dtype) { return description_of(dtype).kind == Kind::kFloating; }

bool is_integer(DType dtype) {
  const Kind kind = description_of(dtype).kind;
  return kind == Kind::kSigned || kind == Kind::kUnsigned;
}

bool is_signed(DType dtype) { return is_floating(dtype) || description_of(dtype).kind == Kind::kSigned; }

size_t element_size(DType dtype) {
  const int bits = bit_count(dtype);
  if (bits < 8) fail(Fault::kUnsupported, "{} is not supported here", name_of(dtype));
  return static_cast<size_t>(bits / 8);
}

}  // namespace doppio
