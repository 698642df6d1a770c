#include "backends/cuda/layout.h"

#include <bit>

namespace doppio::cuda {

std::optional<Type> type_of(DType dtype) {
  constexpr std::pair<DType, Type> kTypes[] = {
      {DType::kFloat32, Type::kFloat32},   {DType::kFloat16, Type::kFloat16},
      {DType::kBfloat16, Type::kBfloat16}, {DType::kInt64, Type::kInt64},
      {DType::kInt32, Type::kInt32},       {DType::kInt8, Type::kInt8},
      {DType::kUint8, Type::kUint8},       {DType::kBool, Type::kBool}};
  for (const auto& [known, type] : kTypes) {
    if (known == dtype) return type;
  }
  return std::nullopt;
}

bool is_kernel_float(DType dtype) { return type_of(dtype) && is_floating(dtype); }

const char* suffix_of(DType dtype) {
  if (dtype == DType::kFloat32) return "f32";
  return dtype == DType::kFloat16 ? "f16" : "bf16";
}

Divisor divisor_of(int64_t value) {
  const auto divisor = static_cast<uint32_t>(value);
  const auto shift = static_cast<uint32_t>(std::bit_width(divisor - 1));
  const uint64_t excess = (uint64_t{1} << shift) - divisor;
  return {divisor, static_cast<uint32_t>((excess << 32) / divisor + 1), shift};
}

ActivationArguments arguments_of(const Activation& activation) {
  static_assert(static_cast<int>(Activation::Kind::kGeluTanh) == ActivationArguments::kGeluTanh);
  return {static_cast<ActivationArguments::Kind>(activation.kind), activation.alpha, activation.beta};
}

std::optional<std::array<WindowAxis, 2>> axes_of(const Window& window) {
  // A position is a sum of a few of the terms below, so each gets a share of the range.
  constexpr double kMostReach = kMaxElements / 8.0;
  std::array<WindowAxis, 2> axes = {};
  if (window.rank() > std::ssize(axes)) return std::nullopt;

  const Window planar = window.with_rank(axes.size());
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    const auto product = [axis](const Integers& left, const Integers& right) {
      return static_cast<double>(left[axis]) * static_cast<double>(right[axis]);
    };
    const auto at = [axis](const Integers& list) { return static_cast<int>(list[axis]); };
    const int64_t largest =
        std::max({planar.input[axis], std::abs(planar.pads_begin[axis]), std::abs(planar.pads_end[axis])});
    if (std::max({static_cast<double>(largest), product(planar.kernel, planar.dilations),
                  product(planar.output, planar.strides)}) > kMostReach) {
      return std::nullopt;
    }
    axes[axis] = {
        at(planar.input),     divisor_of(planar.output[axis]), at(planar.kernel),  at(planar.strides),
        at(planar.dilations), at(planar.pads_begin),           at(planar.pads_end)};
  }
  return axes;
}

Launch launch_for(const Gpu& gpu, const std::string& kernel, int64_t count) {
  CUfunction function = gpu.find(kernel);
  if (function == nullptr) fail(Fault::kInternal, "there is no CUDA kernel named {}", kernel);
  return {function, static_cast<unsigned>(ceil_div(count, kBlockSize))};
}

bool is_for_hopper(const Launch& launch) {
  constexpr int kHopper = 90;
  int written_for = 0;
  check(driver().cuFuncGetAttribute(&written_for, CU_FUNC_ATTRIBUTE_PTX_VERSION, launch.function),
        "query a kernel");
  return written_for >= kHopper;
}

Launch overlapping(Launch launch) {
  constexpr int kFirstDriverToRecordOverlaps = 12030;
  int driver_version = 0;
  check(driver().cuDriverGetVersion(&driver_version), "query the driver");
  launch.overlaps = is_for_hopper(launch) && driver_version >= kFirstDriverToRecordOverlaps;
  return launch;
}

Launch overlapping_launch(const Gpu& gpu, const std::string& kernel, int64_t blocks, int threads) {
  return overlapping(
      {launch_for(gpu, kernel, 0).function, static_cast<unsigned>(blocks), static_cast<unsigned>(threads)});
}

void allow_shared_bytes(const Launch& launch, size_t bytes) {
  check(driver().cuFuncSetAttribute(launch.function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                    static_cast<int>(bytes)),
        "set up a kernel");
}

void make_room_for_a_neighbour(const Launch& launch) {
  check(driver().cuFuncSetAttribute(launch.function, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
                                    CU_SHAREDMEM_CARVEOUT_MAX_SHARED),
        "set up a kernel");
}

Launch float_launch_for(const Gpu& gpu, const char* family, DType dtype, int64_t row, int64_t count) {
  const bool is_wide = row % kVectorWidth == 0;
  const std::string kernel = text("{}_{}{}", family, suffix_of(dtype), is_wide ? "x4" : "");
  return launch_for(gpu, kernel, is_wide ? count / kVectorWidth : count);
}

Axes merge_axes(const Shape& shape, const std::vector<Integers>& strides) {
  Axes axes;
  for (size_t position = shape.size(); position-- > 0;) {
    if (shape[position] == 1) continue;
    Axis axis = {shape[position]};
    bool continues = !axes.empty();
    for (size_t tensor = 0; tensor < strides.size(); ++tensor) {
      axis.strides[tensor] = strides[tensor][position];
      continues = continues && axis.strides[tensor] == axes.back().strides[tensor] * axes.back().size;
    }
    if (continues) {
      axes.back().size *= axis.size;
    } else {
      axes.push_back(axis);
    }
  }
  return axes;
}

int64_t count_of(const Axes& axes) {
  int64_t count = 1;
  for (const Axis& axis : axes) count *= axis.size;
  return count;
}

}  // namespace doppio::cuda
