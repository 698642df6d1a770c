// Storage types. Whatever a floating-point tensor holds, arithmetic is in float.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "arguments.h"

// Defines the kernel `name`, which the host finds by that name, as a call of a device function.
#define DOPPIO_KERNEL(name, Arguments, ...) \
  extern "C" __global__ void name(const Arguments arguments) { __VA_ARGS__(arguments); }

// The same, with few enough registers for `blocks` blocks of `threads` on a multiprocessor.
#define DOPPIO_BOUNDED_KERNEL(name, Arguments, threads, blocks, ...)                              \
  extern "C" __global__ void __launch_bounds__(threads, blocks) name(const Arguments arguments) { \
    __VA_ARGS__(arguments);                                                                       \
  }

// name_f32, name_f32x4 and so on, from function<T, width>.
#define DOPPIO_FLOAT_KERNELS(name, Arguments)                        \
  DOPPIO_KERNEL(name##_f32, Arguments, name<float, 1>)               \
  DOPPIO_KERNEL(name##_f32x4, Arguments, name<float, kVectorWidth>)  \
  DOPPIO_KERNEL(name##_f16, Arguments, name<__half, 1>)              \
  DOPPIO_KERNEL(name##_f16x4, Arguments, name<__half, kVectorWidth>) \
  DOPPIO_KERNEL(name##_bf16, Arguments, name<__nv_bfloat16, 1>)      \
  DOPPIO_KERNEL(name##_bf16x4, Arguments, name<__nv_bfloat16, kVectorWidth>)

// name_1 to name_16, from function<Unit>.
#define DOPPIO_UNIT_KERNELS(name, Arguments)         \
  DOPPIO_KERNEL(name##_1, Arguments, name<uint8_t>)  \
  DOPPIO_KERNEL(name##_2, Arguments, name<uint16_t>) \
  DOPPIO_KERNEL(name##_4, Arguments, name<uint32_t>) \
  DOPPIO_KERNEL(name##_8, Arguments, name<uint2>)    \
  DOPPIO_KERNEL(name##_16, Arguments, name<uint4>)

namespace doppio::cuda {

constexpr unsigned kWholeWarp = 0xffffffff;

template <typename T, int kWidth>
struct alignas(sizeof(T) * kWidth) Vector {
  T at[kWidth];
};

using Quad = Vector<float, kVectorWidth>;

template <typename To, typename From>
__device__ inline To same_bits(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

// Of the numbers that some words hold.
template <typename T, int kWords>
__device__ inline float number_in(const Vector<uint32_t, kWords>& words, int index) {
  constexpr int kInWord = sizeof(uint32_t) / sizeof(T);
  return same_bits<Vector<T, kInWord>>(words.at[index / kInWord]).at[index % kInWord];
}

template <int kPart, int kWidth>
__device__ inline Vector<float, kPart> part_of(const Vector<float, kWidth>& values, int index) {
  Vector<float, kPart> part;
#pragma unroll
  for (int lane = 0; lane < kPart; ++lane) part.at[lane] = values.at[index * kPart + lane];
  return part;
}

// `offset` counts elements, and is a multiple of the width.
template <typename T, int kWidth>
__device__ inline Vector<float, kWidth> load(const void* tensor, int offset) {
  const auto stored = *reinterpret_cast<const Vector<T, kWidth>*>(static_cast<const T*>(tensor) + offset);
  Vector<float, kWidth> values;
#pragma unroll
  for (int lane = 0; lane < kWidth; ++lane) values.at[lane] = static_cast<float>(stored.at[lane]);
  return values;
}

template <typename T, int kWidth>
__device__ inline void store(void* tensor, int offset, const Vector<float, kWidth>& values) {
  Vector<T, kWidth> stored;
#pragma unroll
  for (int lane = 0; lane < kWidth; ++lane) stored.at[lane] = static_cast<T>(values.at[lane]);
  *reinterpret_cast<Vector<T, kWidth>*>(static_cast<T*>(tensor) + offset) = stored;
}

// The functions below take the type at run time. Every thread takes the same branch, which costs little
// beside the memory access and saves a kernel for each combination of types.

__device__ inline bool is_floating(Type type) { return type <= Type::kBfloat16; }

template <int kWidth>
__device__ inline Vector<float, kWidth> load_floats(const void* tensor, Type type, int offset) {
  if (type == Type::kFloat32) return load<float, kWidth>(tensor, offset);
  if (type == Type::kFloat16) return load<__half, kWidth>(tensor, offset);
  return load<__nv_bfloat16, kWidth>(tensor, offset);
}

template <int kWidth>
__device__ inline void store_floats(void* tensor, Type type, int offset,
                                    const Vector<float, kWidth>& values) {
  if (type == Type::kFloat32) return store<float>(tensor, offset, values);
  if (type == Type::kFloat16) return store<__half>(tensor, offset, values);
  store<__nv_bfloat16>(tensor, offset, values);
}

// Reading an int64_t needs a tensor of integers or bools; reading a float takes any.
template <typename Number>
__device__ Number read(const void* tensor, Type type, int offset);

template <>
__device__ inline int64_t read(const void* tensor, Type type, int offset) {
  if (type == Type::kInt64) return static_cast<const int64_t*>(tensor)[offset];
  if (type == Type::kInt32) return static_cast<const int32_t*>(tensor)[offset];
  if (type == Type::kInt8) return static_cast<const int8_t*>(tensor)[offset];
  const uint8_t byte = static_cast<const uint8_t*>(tensor)[offset];
  return type == Type::kBool ? byte != 0 : byte;
}

template <>
__device__ inline float read(const void* tensor, Type type, int offset) {
  if (is_floating(type)) return load_floats<1>(tensor, type, offset).at[0];
  return static_cast<float>(read<int64_t>(tensor, type, offset));
}

__device__ inline void write(void* tensor, Type type, int offset, int64_t value) {
  if (type == Type::kInt64) {
    static_cast<int64_t*>(tensor)[offset] = value;
  } else if (type == Type::kInt32) {
    static_cast<int32_t*>(tensor)[offset] = static_cast<int32_t>(value);
  } else {
    static_cast<uint8_t*>(tensor)[offset] = type == Type::kBool ? value != 0 : static_cast<uint8_t>(value);
  }
}

__device__ inline void write(void* tensor, Type type, int offset, float value) {
  if (is_floating(type)) return store_floats<1>(tensor, type, offset, {value});
  if (type == Type::kBool) return write(tensor, type, offset, int64_t{value != 0});
  write(tensor, type, offset, isnan(value) ? int64_t{0} : static_cast<int64_t>(value));
}

// Unlike fmaxf and fminf, these keep a NaN.
template <typename Number>
__device__ inline Number larger(Number left, Number right) {
  return left > right || left != left ? left : right;
}

template <typename Number>
__device__ inline Number smaller(Number left, Number right) {
  return left < right || left != left ? left : right;
}

// Combines a value from each of kLanes neighbouring threads, and gives all of them the result.
template <int kLanes = kWarpSize>
__device__ inline float sum_lanes(float value) {
#pragma unroll
  for (int step = kLanes / 2; step > 0; step /= 2) value += __shfl_xor_sync(kWholeWarp, value, step);
  return value;
}

template <int kLanes = kWarpSize>
__device__ inline float max_lanes(float value) {
#pragma unroll
  for (int step = kLanes / 2; step > 0; step /= 2)
    value = fmaxf(value, __shfl_xor_sync(kWholeWarp, value, step));
  return value;
}

// Combines a value from each thread of the block, and gives all of them the result.
template <bool kIsMax>
__device__ inline float across_block(float value) {
  __shared__ float partials[kWarpSize];
  const unsigned lane = threadIdx.x % kWarpSize;
  value = kIsMax ? max_lanes(value) : sum_lanes(value);
  if (blockDim.x == kWarpSize) return value;

  if (lane == 0) partials[threadIdx.x / kWarpSize] = value;
  __syncthreads();
  value = lane < blockDim.x / kWarpSize ? partials[lane] : (kIsMax ? -INFINITY : 0.0f);
  __syncthreads();
  return kIsMax ? max_lanes(value) : sum_lanes(value);
}

}  // namespace doppio::cuda
