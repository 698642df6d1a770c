// Weights that live on the host. A product takes them a slab at a time, as float16 tiles in its scratch
// memory.
#pragma once

#include "backends/cuda/packed_weights.h"
#include "kernels/cuda/panels.h"
#include "runtime/host_panels.h"

namespace doppio::cuda {

// The most that are decoded at a time.
constexpr int64_t kMostSlabWeights = int64_t{1} << 26;

struct StreamedWeight {
  HostPanels host;
  PackedWeight tiled;  // It has no tiles, and its memory has a grid's points.
  std::shared_ptr<const void> pinning;
};

// `host` is the CPU's copy of constant input `index`.
std::shared_ptr<const StreamedWeight> stream_weight(const Target& target, const Binding& binding,
                                                    size_t index, const HostPanels& host);

class StreamedSlab {
 public:
  explicit StreamedSlab(const Gpu& gpu) : launch_(launch_for(gpu, "retile_panels", 0)) {}

  // Row tiles [first,end) of a stack's matrix number `matrix`.
  void add(size_t matrix, std::shared_ptr<const StreamedWeight> weight, int64_t first, int64_t end);

  std::shared_ptr<const Transfer> transfer() const { return transfer_; }
  int64_t scratch_bytes() const { return scratch_bytes_; }

  // Queues the making of the tiles, and points the stack at them. It then has no other rows.
  void load(CudaStream& stream, std::byte* scratch, Stack& stack) const;

 private:
  struct Part {
    size_t matrix;
    std::shared_ptr<const StreamedWeight> weight;
    RetileArguments arguments;
    int64_t tiles;
    size_t codes_offset;  // This and the next are in the transfer.
    size_t headers_offset;
    int64_t scratch_offset;
  };

  size_t add_piece(const std::byte* first, int64_t bytes);

  Launch launch_;
  std::vector<Part> parts_;
  std::shared_ptr<Transfer> transfer_ = std::make_shared<Transfer>();
  int64_t scratch_bytes_ = 0;
};

}  // namespace doppio::cuda
