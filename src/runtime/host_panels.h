// Weights that the CPU has packed for its kernels, as a device sees them when it streams them.
#pragma once

#include <memory>

#include "core/encoding.h"

namespace doppio {

// Matrices of one shape, in the layout of kernels/cpu/block_table.h. Each starts a panel.
struct HostPanels {
  Encoding encoding;
  int64_t count;
  int64_t rows;
  int64_t depth;
  int64_t panel_width;
  bool has_signed_bytes;

  const std::byte* codes;  // The first stream. The headers follow the last.
  int64_t streams;
  int64_t stream_stride;
  int64_t stream_bytes;  // This and the next are one panel's.
  int64_t header_bytes;

  // The whole allocation, which other matrices may share. It starts and ends with a page.
  std::shared_ptr<std::byte> block;
  size_t block_bytes;

  const std::byte* headers() const { return codes + streams * stream_stride; }
};

}  // namespace doppio
