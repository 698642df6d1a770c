// A matrix that keeps its small types, packed in the panels of kernels/cpu/block_table.h.
#pragma once

#include "backends/cpu/tuned/tuned.h"
#include "core/encoding.h"
#include "kernels/cpu/block_table.h"
#include "kernels/cpu/language_table.h"

namespace doppio::cpu::tuned {

inline const kernels::BlockTable& block_table() { return *processor().block_kernels; }
inline const kernels::LanguageTable& language_table() { return *processor().language_kernels; }

// One output column's weights, in the terms of its format.
struct ColumnTerms : Unpacked {
  std::vector<float> float_scales;
  std::vector<float> float_minimums;
};

struct PanelMatrix {
  int64_t columns;
  int64_t depth;
  std::optional<kernels::BlockFormat> format =
      {};  // Without one, a panel is [depth,panel_width] of `element`.
  kernels::Element element = kernels::Element::kFloat32;
  int64_t block_size = 1;
  int64_t block_bytes = 0;  // Across a panel, with every plane.
  std::shared_ptr<std::byte> memory = nullptr;

  int64_t panels() const { return ceil_div(columns, block_table().panel_width); }

  std::byte* at(int64_t panel, int64_t first_depth = 0) const {
    return memory.get() + (panel * depth + first_depth) / block_size * block_bytes;
  }

  // From uint8[columns,row_bytes], whose mapped pages it drops as it goes.
  static PanelMatrix pack(const Threads& threads, Encoding encoding, const Tensor& rows);

  // `read` is called on several threads.
  static PanelMatrix pack(const Threads& threads, const kernels::BlockFormat& format, int64_t columns,
                          int64_t depth, FunctionRef<void(int64_t column, ColumnTerms&)> read);
};

}  // namespace doppio::cpu::tuned
