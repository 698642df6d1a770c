// From shapes, strides and dtypes to the terms of kernels/cuda/arguments.h.
#pragma once

#include <array>
#include <limits>
#include <optional>

#include "backends/cuda/gpu.h"
#include "backends/cuda/stream.h"
#include "graph/activation.h"
#include "graph/window.h"

namespace doppio::cuda {

// Kernels index with 32 bits.
constexpr int64_t kMaxElements = std::numeric_limits<int32_t>::max();

// The widest access of one thread, in bytes.
constexpr int64_t kWidestUnit = 16;

// Absent if no kernel computes with it.
std::optional<Type> type_of(DType dtype);

// Whether it is float32, float16 or bfloat16.
bool is_kernel_float(DType dtype);

// "f32", "f16" or "bf16", as in the kernels' names.
const char* suffix_of(DType dtype);

Divisor divisor_of(int64_t value);
ActivationArguments arguments_of(const Activation& activation);

// Absent if a window has over two axes, or if its positions need more than 32 bits.
std::optional<std::array<WindowAxis, 2>> axes_of(const Window& window);

// A thread for each of `count` items. Fails if there is no such kernel.
Launch launch_for(const Gpu& gpu, const std::string& kernel, int64_t count);

// For a kernel that calls await_earlier_kernels(). It overlaps if its code and the driver allow.
Launch overlapping(Launch launch);
Launch overlapping_launch(const Gpu& gpu, const std::string& kernel, int64_t blocks, int threads);

// Whether the kernel's code was compiled for sm_90 or later, whatever GPU runs it.
bool is_for_hopper(const Launch& launch);

// Lifts a kernel's limit of 48 KB, for all of its launches.
void allow_shared_bytes(const Launch& launch, size_t bytes);

// Two kernels only share a multiprocessor if they divide its memory alike between shared memory and cache.
void make_room_for_a_neighbour(const Launch& launch);

// One of the kernels that DOPPIO_FLOAT_KERNELS defines, for `count` elements in rows of `row`.
Launch float_launch_for(const Gpu& gpu, const char* family, DType dtype, int64_t row, int64_t count);

// One axis of a loop over up to three tensors.
struct Axis {
  int64_t size = 1;
  std::array<int64_t, 3> strides = {};
};

// The innermost comes first.
using Axes = std::vector<Axis>;

// A loop over `shape`, with axes of size one dropped, and neighbours merged where every tensor allows it.
Axes merge_axes(const Shape& shape, const std::vector<Integers>& strides);

int64_t count_of(const Axes& axes);

// Absent if there are too many axes.
template <int kTensors>
std::optional<Walk<kTensors>> walk_of(const Axes& axes) {
  if (axes.size() > kMaxAxes) return std::nullopt;
  Walk<kTensors> walk;
  for (const Axis& axis : axes) {
    walk.sizes[walk.rank] = divisor_of(axis.size);
    for (int tensor = 0; tensor < kTensors; ++tensor) {
      walk.strides[tensor][walk.rank] = static_cast<int>(axis.strides[tensor]);
    }
    ++walk.rank;
  }
  return walk;
}

}  // namespace doppio::cuda
