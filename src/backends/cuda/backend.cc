// The CUDA back end, and its module's entry point.
#include "backends/cuda/batch_product.h"
#include "backends/cuda/generated.h"
#include "backends/cuda/packed_weights.h"
#include "backends/cuda/passes.h"
#include "backends/cuda/training.h"
#include "backends/generator/generator.h"
#include "core/build.h"
#include "graph/operators/language.h"
#include "graph/passes/passes.h"
#include "runtime/device_name.h"

namespace doppio::cuda {
namespace {

// Ampere brought bfloat16 and TF32.
constexpr int kAmpere = 80;

struct Entry {
  std::string_view op;
  Kernel (*bind)(const Target&, const Binding&);
};

constexpr Entry kEntries[] = {
    {"Concat", bind_concat},
    {"Expand", bind_expand},
    {"Gather", bind_gather},
    {"GatherElements", bind_gather_elements},
    {"GatherND", bind_gather_nd},
    {"LayerNormalization", bind_norm},
    {"LogSoftmax", bind_softmax},
    {"GroupedMatMul", bind_grouped_linear},
    {"MatMul", bind_matmul},
    {"Pad", bind_pad},
    {"RMSNormalization", bind_norm},
    {"ScatterND", bind_scatter_nd},
    {"Slice", bind_slice},
    {"Softmax", bind_softmax},
    {"Tile", bind_tile},
    {"Transpose", bind_transpose},
    {"com.microsoft.MatMulNBits", bind_n_bits},
    {"doppio.Accumulate", bind_accumulate},
    {"doppio.AccumulateRows", bind_accumulate},
    {"doppio.AdamW", bind_optimizer},
    {"doppio.Attention", bind_attention},
    {"doppio.AveragePool", bind_pool},
    {"doppio.BlockLinear", bind_block_linear},
    {"doppio.BlockRows", bind_block_rows},
    {"doppio.Conv", bind_convolution},
    {"doppio.Experts", bind_experts},
    {"doppio.GroupedLinear", bind_grouped_linear},
    {"doppio.Linear", bind_linear},
    {"doppio.GatedRecurrence", bind_gated_recurrence},
    {"doppio.TttLinear", bind_ttt_linear},
    {"doppio.BitTtt", bind_bit_ttt},
    {"doppio.MaxPool", bind_pool},
    {"doppio.PagedAttention", bind_paged_attention},
    {"doppio.Product", bind_product},
    {"doppio.Recurrence", bind_recurrence},
    {"doppio.Sample", bind_sample},
    {"doppio.SelectPositions", bind_select_positions},
    {"doppio.Sgd", bind_optimizer},
    {"doppio.ShortConvolution", bind_short_convolution},
};

// What a kernel's 32-bit indices must reach. A cache and packed weights are addressed by their pages and
// tiles.
int64_t indexed_size(const Binding& binding, size_t index) {
  const Operand& input = binding.inputs()[index];
  const Node& node = binding.node();
  const bool is_packed =
      input.dtype == DType::kUint8 &&
      (node.is("doppio.BlockLinear") || node.is("doppio.BlockRows") || node.is("doppio.GroupedLinear"));
  const bool is_cache = (node.is("doppio.PagedAttention") || node.is("doppio.GatedRecurrence") ||
                         node.is("doppio.SelectPositions")) &&
                        contains(node.schema->updates, index);
  if (is_packed || is_cache) return std::max(input.shape[0], input.shape[1]);
  return input.size();
}

bool can_index(const Binding& binding) {
  for (size_t index = 0; index < binding.inputs().size(); ++index) {
    if (indexed_size(binding, index) > kMaxElements) return false;
  }
  return std::ranges::all_of(binding.outputs(),
                             [](const Operand& output) { return output.size() <= kMaxElements; });
}

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(const ModelOptions& options)
      : target_{Gpu::open(device_index(options.device)), options.precision == Precision::kTf32,
                options.precision == Precision::kFp32,
                options.precision == Precision::kFp16 || options.precision == Precision::kBf16,
                options.precision == Precision::kFp8},
        precision_(options.precision),
        is_reference_(options.reference) {
    if ((precision_ == Precision::kBf16 || precision_ == Precision::kTf32) &&
        target_.gpu.capability() < kAmpere) {
      fail(Fault::kUnsupported, "bf16 and tf32 need compute capability 8.0, but {} is {}", target_.gpu.name(),
           target_.gpu.description());
    }
    const ContextScope scope(target_.gpu.context());
    if (target_.allows_float8 && !has_float8_products(target_.gpu)) {
      fail(Fault::kUnsupported,
           "fp8 needs compute capability 8.9 and kernels that were built for it, but {} is {}, and they are "
           "for {}",
           target_.gpu.name(), target_.gpu.description(), DOPPIO_CUDA_ARCHS);
    }
  }

  std::string name() const override { return target_.gpu.name(); }
  const Device* device() const override { return &target_.gpu; }

  bool has_narrow_products() const override { return true; }

  Tuned tuned_for() const override {
    std::string details = text("{}, {}, {}", target_.gpu.description(), describe_compiler(), describe_blas());
    if constexpr (kHasCudnn) details += ", " + describe_cudnn();
    return {text("sm_{}", target_.gpu.capability()), details};
  }

  void optimize(Graph& graph, const Folding& folding) const override {
    if (precision_ == Precision::kFp16) lower_precision(graph, folding, DType::kFloat16);
    if (precision_ == Precision::kBf16) lower_precision(graph, folding, DType::kBfloat16);
    if (target_.allows_float8 && std::ranges::none_of(graph.nodes(), has_float8_weights))
      fail(Fault::kUnsupported,
           "fp8 is for models whose weights are FP8, with a scale for 128 or more of them");
    if (!is_reference_) arrange_for_gpu(graph, folding);
  }

  Kernel bind(const Binding& binding) const override {
    if (!can_index(binding)) return {};
    const ContextScope scope(target_.gpu.context());
    Kernel kernel = bind_prebuilt(binding);
    // A convolution only gets a generated kernel if there is no other.
    unsigned captured = 0;
    if ((kernel && binding.node().is("doppio.Conv")) || !generator::can_generate(binding, captured))
      return kernel;
    if (!kernel) kernel.captured = captured;
    kernel.is_fusible = !is_reference_ || !kernel;
    return kernel;
  }

  std::optional<Footprint> footprint(const Node& node, int64_t rows) const override {
    const ContextScope scope(target_.gpu.context());
    if (node.is("doppio.BlockLinear")) return footprint_of_block_linear(target_, node, rows);
    if (node.is("doppio.Experts")) return footprint_of_experts(target_, node, rows);
    if (!node.is("doppio.BlockRows")) return std::nullopt;
    return Footprint{
        packed_bytes(target_, BlockRows::read(node.attributes).encoding,
                     node.input(BlockRows::kWeight)->constant.shape()[0], node.outputs[0]->dim(1).value()),
        0};
  }

  Kernel bind_streamed(const Binding& binding, std::span<const HostPanels> weights) const override {
    if (!can_index(binding)) return {};
    const ContextScope scope(target_.gpu.context());
    return (binding.node().is("doppio.Experts") ? stream_experts : stream_block_linear)(target_, binding,
                                                                                        weights);
  }

  std::vector<FusedStep> fuse(std::span<const StepOutline> steps, const Threads& threads,
                              Tuning& tuning) const override {
    return generate_kernels(target_.gpu, steps, threads, tuning);
  }

 private:
  Kernel bind_prebuilt(const Binding& binding) const {
    const Node& node = binding.node();
    if (node.schema->has(kElementwise)) return bind_elementwise(target_, binding);
    if (node.op().starts_with("Reduce")) return bind_reduction(target_, binding);
    if (node.op().starts_with("Random")) return bind_random(target_, binding);
    if constexpr (kHasCudnn) {
      if (node.is("doppio.BareConv") || node.is("doppio.ConvInputGradient") ||
          node.is("doppio.ConvWeightGradient"))
        return bind_bare_convolution(target_, binding);
    }
    for (const Entry& entry : kEntries) {
      if (node.is(entry.op)) return entry.bind(target_, binding);
    }
    return {};
  }

  Target target_;
  Precision precision_;
  bool is_reference_;
};

std::unique_ptr<Backend> create(const ModelOptions& options) {
  return std::make_unique<CudaBackend>(options);
}

const Device& open_device(const std::string& name) { return Gpu::open(device_index(name)); }

constexpr Module kModule = {kBuildId, create, Gpu::list, open_device};

}  // namespace
}  // namespace doppio::cuda

extern "C" __attribute__((visibility("default"))) const void* doppio_module_cuda() {
  return &doppio::cuda::kModule;
}
