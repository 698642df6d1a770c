// The layout of DLPack's structs, version 1. It is a frozen ABI, and not every distribution packages its
// header.
#pragma once

#include <doppio/doppio.h>

#include <cstdint>

namespace doppio::python::dlpack {

enum DeviceType : int32_t { kCpu = 1, kCuda = 2, kPinnedHost = 3, kCudaManaged = 13 };

struct ElementType {
  uint8_t code;
  uint8_t bits;
  uint16_t lanes = 1;

  bool operator==(const ElementType&) const = default;
};

struct Array {
  void* data;
  int32_t device_type;
  int32_t device_index;
  int32_t rank;
  ElementType type;
  const int64_t* shape;
  const int64_t* strides;  // In elements; null means row-major.
  uint64_t byte_offset;
};

// A consumer renames the capsule that holds one of the next two, and must then call `release`.
struct Unversioned {
  static constexpr const char* kName = "dltensor";
  static constexpr const char* kUsedName = "used_dltensor";

  Array array;
  void* owner;
  void (*release)(Unversioned*);
};

struct Versioned {
  static constexpr const char* kName = "dltensor_versioned";
  static constexpr const char* kUsedName = "used_dltensor_versioned";
  static constexpr uint32_t kMajor = 1;
  static constexpr uint64_t kReadOnly = 1;

  uint32_t major = kMajor;
  uint32_t minor = 0;
  void* owner;
  void (*release)(Versioned*);
  uint64_t flags;
  Array array;
};

struct Correspondence {
  doppio_dtype dtype;
  ElementType type;
};

constexpr Correspondence kTypes[] = {{DOPPIO_INT8, {0, 8}},
                                     {DOPPIO_INT16, {0, 16}},
                                     {DOPPIO_INT32, {0, 32}},
                                     {DOPPIO_INT64, {0, 64}},
                                     {DOPPIO_UINT8, {1, 8}},
                                     {DOPPIO_UINT16, {1, 16}},
                                     {DOPPIO_UINT32, {1, 32}},
                                     {DOPPIO_UINT64, {1, 64}},
                                     {DOPPIO_FLOAT16, {2, 16}},
                                     {DOPPIO_FLOAT32, {2, 32}},
                                     {DOPPIO_FLOAT64, {2, 64}},
                                     {DOPPIO_BFLOAT16, {4, 16}},
                                     {DOPPIO_COMPLEX64, {5, 64}},
                                     {DOPPIO_COMPLEX128, {5, 128}},
                                     {DOPPIO_BOOL, {6, 8}},
                                     {DOPPIO_FLOAT8_E4M3FN, {10, 8}},
                                     {DOPPIO_FLOAT8_E4M3FNUZ, {11, 8}},
                                     {DOPPIO_FLOAT8_E5M2, {12, 8}},
                                     {DOPPIO_FLOAT8_E5M2FNUZ, {13, 8}},
                                     {DOPPIO_FLOAT8_E8M0, {14, 8}}};

}  // namespace doppio::python::dlpack
