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
  const std::byte* mapped;  // Its codes, for a kernel. Null if the system would not pin them.
};

// `host` is the CPU's copy of constant input `index`.
std::shared_ptr<const StreamedWeight> stream_weight(const Target& target, const Binding& binding,
                                                    size_t index, const HostPanels& host);

// Which of a layer's experts its latest run used. Only those are sent ahead, since routing is skewed, and
// alike from one part of a text to the next. The GPU fetches any other that it then needs.
class ExpertHistory {
 public:
  ExpertHistory(const Gpu& gpu, int count);

  bool was_used(int64_t expert) const { return __atomic_load_n(host_.get() + expert, __ATOMIC_RELAXED) != 0; }

  // Writes `used`, for each expert, from these choices.
  void update(CudaStream& stream, const int* experts, int choices, int* used) const;

 private:
  int count_;
  Launch launch_;
  std::shared_ptr<int> host_;
  int* mapped_;
};

class StreamedSlab final : public Shipment {
 public:
  // With a history, its parts must be whole experts, and the same ones.
  explicit StreamedSlab(const Gpu& gpu, std::shared_ptr<const ExpertHistory> history = nullptr)
      : retile_(launch_for(gpu, "retile_panels", 0).function),
        fetch_(launch_for(gpu, "fetch_experts", 0).function),
        history_(std::move(history)) {}

  // Row tiles [first,end) of a stack's matrix number `matrix`.
  void add(size_t matrix, const std::shared_ptr<const StreamedWeight>& weight, int64_t first, int64_t end);

  int64_t scratch_bytes() const { return scratch_bytes_; }

  ExpertSet send(std::byte* target, CUstream stream) const override;

  // Queues the making of the tiles, and points the stack at them. It then has no other rows, nor those of an
  // expert that is not `used`.
  void load(CudaStream& stream, std::byte* scratch, Stack& stack, const int* used = nullptr) const;

 private:
  struct Part {
    size_t matrix;
    std::shared_ptr<const StreamedWeight> weight;
    RetileArguments arguments;
    int64_t tiles;
    int64_t panels;
    size_t codes_offset;  // This and the next are in the transfer.
    size_t headers_offset;
    int64_t scratch_offset;

    int first_expert() const { return arguments.first_tile / arguments.matrix_tiles; }
    int expert_count() const { return static_cast<int>(tiles / arguments.matrix_tiles); }
    void send_panels(std::byte* target, CUstream stream, int64_t first, int64_t end) const;
  };

  void fetch(CudaStream& stream, const Part& part, const Panels& ring, const ExpertSet& sent,
             const int* used) const;

  CUfunction retile_;
  CUfunction fetch_;
  std::shared_ptr<const ExpertHistory> history_;
  std::vector<Part> parts_;
  int64_t scratch_bytes_ = 0;
};

}  // namespace doppio::cuda
