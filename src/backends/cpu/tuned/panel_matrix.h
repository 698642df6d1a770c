// A matrix that keeps its small types, packed in the panels of kernels/cpu/block_table.h.
#pragma once

#include "backends/cpu/tuned/tuned.h"
#include "core/encoding.h"
#include "kernels/cpu/block_table.h"
#include "kernels/cpu/language_table.h"
#include "runtime/host_panels.h"

namespace doppio::cpu::tuned {

inline const kernels::BlockTable& block_table() { return *processor().block_kernels; }
inline const kernels::LanguageTable& language_table() { return *processor().language_kernels; }

// Of a slice of a panel, decoded to floats.
inline int64_t slice_bytes() {
  return kernels::kSliceDepth * block_table().panel_width * int64_t{sizeof(float)};
}

struct PanelMatrix {
  int64_t columns;
  int64_t depth;
  std::optional<kernels::BlockFormat> format =
      {};  // Without one, a panel is [depth,panel_width] of `element`.
  kernels::Element element = kernels::Element::kFloat32;
  int64_t span =
      1;  // The depth of a block. 8-bit floats have blocks too: a row of float scales, then the numbers.
  int64_t header_bytes = 0;  // Of a block, across a panel and with every plane; or of a block of floats.
  int64_t streams = 0;
  float scale = 1;  // What the kernels' results are still to be multiplied by.
  int64_t row_stride = 0;
  std::shared_ptr<std::byte> memory = nullptr;  // The streams of codes, then the headers or floats.
  std::span<std::byte> block = {};              // The allocation that it lies in.
  int64_t count = 1;                            // Of the matrices that follow each other in the streams.
  int64_t first_panel = 0;

  int64_t panels() const { return ceil_div(columns, block_table().panel_width); }

  kernels::Blocks at(int64_t panel, int64_t first_depth = 0) const {
    const int64_t place = (first_panel + panel) * depth + first_depth;
    const std::byte* headers = memory.get() + streams * row_stride + place / span * header_bytes;
    if (!format) return {headers, nullptr, 0};
    const int64_t row_bytes = kernels::kStepDepth * block_table().panel_width;
    return {headers, memory.get() + place / kernels::kChunkDepth * format->planes * row_bytes, row_stride};
  }

  // Without a format: the right-hand side of a product over `count` of the depth, or up to the end of a
  // block.
  kernels::NarrowProduct floats_at(int64_t panel, int64_t first_depth, int64_t count) const;

  // Writes a slice as [depth,panel_width], without `scale`. `scratch` is the block table's.
  void decode(int64_t panel, int64_t first_depth, int64_t count, std::byte* scratch, float* target) const;

  // From uint8[columns,row_bytes], whose mapped pages it drops as it goes.
  static PanelMatrix pack(const Threads& threads, Encoding encoding, const Tensor& rows) {
    return pack_stack(threads, encoding, std::span(&rows, 1))[0];
  }

  // The same for several of one shape.
  static std::vector<PanelMatrix> pack_stack(const Threads& threads, Encoding encoding,
                                             std::span<const Tensor> matrices);

  // The whole stack, which was packed from this encoding.
  HostPanels share(Encoding encoding) const;

  // `read` is called on several threads.
  static PanelMatrix pack(const Threads& threads, const kernels::BlockFormat& format, int64_t columns,
                          int64_t depth, FunctionRef<void(int64_t column, Unpacked&)> read);
};

// The one packed copy of an input, or null unless it is a weight.
std::shared_ptr<const PanelMatrix> pack_input(const Binding& binding, size_t index, Encoding encoding);

}  // namespace doppio::cpu::tuned
