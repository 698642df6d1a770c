// The CPU's packed weights, in the terms of kernels/cuda/panels.h.
#pragma once

#include <bit>

#include "kernels/cuda/panels.h"
#include "runtime/host_panels.h"

namespace doppio::cuda {

inline Number number_of(DType dtype) {
  if (dtype == DType::kFloat8E4m3fn) return Number::kFloat8;
  if (dtype == DType::kFloat8E8m0) return Number::kPowerOfTwo;
  if (dtype == DType::kFloat32) return Number::kFloat32;
  return dtype == DType::kFloat16 ? Number::kFloat16 : Number::kBfloat16;
}

inline PanelGrid panel_grid_of(const Grid& grid, int group_size) {
  const auto byte = [](int number) { return static_cast<uint8_t>(number); };
  return {grid.points.data(),
          byte(grid.width),
          byte(grid.high_bits),
          byte(grid.first_sign_bit()),
          byte(grid.first_sub_scale_bit()),
          byte(grid.sub_scale_bits),
          byte(grid.extra_bytes(group_size)),
          grid.has_sign_word(),
          grid.signs == GridSigns::kEven,
          grid.signs == GridSigns::kOnePerPoint};
}

// Its addresses are the host's.
inline Panels panels_of(const HostPanels& host) {
  const EncodingInfo& info = info_of(host.encoding);
  const bool has_numbers = info.is_float() || info.float_type == DType::kFloat8E4m3fn;
  const int block_size =
      info.is_float() ? static_cast<int>(host.depth) : std::max(info.scale_span, kRunLength);
  Panels panels = {
      .codes = reinterpret_cast<const uint8_t*>(host.codes),
      .headers = reinterpret_cast<const uint8_t*>(host.headers()),
      .stream_stride = host.stream_stride,
      .stream_bytes = host.stream_bytes,
      .header_bytes = host.header_bytes,
      .width = static_cast<int>(host.panel_width),
      .depth = static_cast<int>(host.depth),
      .bits = has_numbers ? 0 : info.bits,
      .number = number_of(has_numbers ? info.float_type : info.scale_type),
      .block_size = block_size,
      .block_shift = std::countr_zero<unsigned>(block_size),
      .group_shift = std::countr_zero<unsigned>(info.group_size),
      .block_header_bytes = static_cast<int>(host.header_bytes / (host.depth / block_size * info.planes)),
      .planes = info.planes,
      .offset = info.offset,
      .unit = info.unit,
      .levels = {},
      .has_levels = info.levels != nullptr,
      .has_minimum = info.has_minimum,
      .has_zero_point = info.has_zero_point,
      .has_sub_scales = info.has_sub_scales(),
      .has_signed_bytes = host.has_signed_bytes,
      .grid = info.grid != nullptr ? panel_grid_of(*info.grid, info.group_size) : PanelGrid{}};
  if (info.levels != nullptr) std::memcpy(panels.levels, info.levels, sizeof panels.levels);
  return panels;
}

}  // namespace doppio::cuda
