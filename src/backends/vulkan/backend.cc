// The Vulkan back end, and its module's entry point.
#include "backends/gpu/image_channels.h"
#include "backends/vulkan/bindings.h"
#include "core/build.h"
#include "graph/passes/passes.h"
#include "runtime/device_name.h"

namespace doppio::vulkan {
namespace {

struct Entry {
  std::string_view op;
  Kernel (*bind)(const Target&, const Binding&);
};

constexpr Entry kEntries[] = {
    {"Concat", bind_long_concat},
    {"MatMul", bind_matmul},
    {"RandomNormal", bind_random},
    {"RandomNormalLike", bind_random},
    {"RandomUniform", bind_random},
    {"RandomUniformLike", bind_random},
    {"ScatterND", bind_scatter_nd},
    {"TopK", bind_top_k},
    {"com.microsoft.MatMulNBits", bind_n_bits},
    {"doppio.Attention", bind_attention},
    {"doppio.BlockLinear", bind_block_linear},
    {"doppio.BlockRows", bind_block_rows},
    {"doppio.Conv", bind_convolution},
    {"doppio.Experts", bind_experts},
    {"doppio.GatedRecurrence", bind_gated_recurrence},
    {"doppio.TttLinear", bind_ttt_linear},
    {"doppio.BitTtt", bind_bit_ttt},
    {"doppio.GroupedLinear", bind_grouped_linear},
    {"doppio.Linear", bind_linear},
    {"doppio.PagedAttention", bind_paged_attention},
    {"doppio.Recurrence", bind_recurrence},
    {"doppio.Sample", bind_sample},
    {"doppio.SelectPositions", bind_select_positions},
    {"doppio.ShortConvolution", bind_short_convolution},
};

// Shaders index with 31 bits. Packed weights and states are addressed by their parts, pages and slots.
bool can_index(const Binding& binding) {
  const auto fits = [](const Operand& operand) { return operand.size() <= INT32_MAX; };
  for (size_t index = 0; const Operand& input : binding.inputs()) {
    const bool is_state = contains(binding.node().schema->updates, index++);
    const bool is_packed =
        input.constant && input.dtype == DType::kUint8 && binding.node().op().starts_with("doppio.");
    if (!fits(input) && !is_state && !is_packed) return false;
  }
  return std::ranges::all_of(binding.outputs(), fits);
}

class VulkanBackend final : public Backend {
 public:
  explicit VulkanBackend(const ModelOptions& options)
      : target_(Gpu::open(device_index(options.device)), options.precision),
        is_reference_(options.reference) {
    if (options.precision == Precision::kBf16 || options.precision == Precision::kTf32 ||
        options.precision == Precision::kFp8)
      fail(Fault::kUnsupported, "Vulkan computes in fp32 or fp16; {} needs CUDA", name_of(options.precision));
  }

  std::string name() const override { return target_.gpu.name(); }
  const Device* device() const override { return &target_.gpu; }
  bool has_narrow_products() const override { return true; }

  Tuned tuned_for() const override {
    return {"vulkan", text("{}, {}", target_.can.description, target_.can.features())};
  }

  void optimize(Graph& graph, const Folding& folding) const override {
    if (target_.precision() == Precision::kFp16) lower_precision(graph, folding, DType::kFloat16);
    if (is_reference_) return;
    merge_projections(graph, folding);
    const Rule rules[] = {gpu::pad_image_channels};
    rewrite(graph, folding, rules);
  }

  Kernel bind(const Binding& binding) const override {
    if (!can_index(binding)) return {};
    const auto* entry = std::ranges::find(kEntries, binding.node().op(), &Entry::op);
    Kernel kernel = entry != std::end(kEntries) ? entry->bind(target_, binding) : Kernel();
    if (!kernel) kernel.is_fusible = generator::can_generate(binding, kernel.captured);
    return kernel;
  }

  std::optional<Footprint> footprint(const Node& node, int64_t rows) const override {
    if (node.is("doppio.BlockLinear") || node.is("doppio.BlockRows")) return footprint_of_blocks(node, rows);
    return node.is("doppio.Experts") ? std::optional(footprint_of_experts(node, rows)) : std::nullopt;
  }

  // It ends each plan, so the plan's other shaders are compiled with these.
  std::vector<FusedStep> fuse(std::span<const StepOutline> steps, const Threads& threads,
                              Tuning& tuning) const override {
    std::vector<FusedStep> fused = generate_kernels(target_, steps);
    target_.build_pending(threads, &tuning);
    return fused;
  }

 private:
  Target target_;
  bool is_reference_;
};

std::unique_ptr<Backend> create(const ModelOptions& options) {
  return std::make_unique<VulkanBackend>(options);
}

const Device& open_device(const std::string& name) { return Gpu::open(device_index(name)); }

constexpr Module kModule = {kBuildId, create, Gpu::list, open_device};

}  // namespace
}  // namespace doppio::vulkan

extern "C" __attribute__((visibility("default"))) const void* doppio_module_vulkan() {
  return &doppio::vulkan::kModule;
}
