#include "backends/cpu/backend.h"

#include "backends/cpu/plain/plain.h"
#include "backends/cpu/processor.h"
#include "backends/cpu/tuned/bfloat16.h"
#include "backends/cpu/tuned/language.h"
#include "backends/cpu/tuned/tuned.h"
#include "backends/cpu/widen.h"
#include "graph/passes/fuse_gates.h"
#include "graph/passes/joint_projections.h"
#include "graph/passes/passes.h"

namespace doppio::cpu {
namespace {

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(const ModelOptions& options)
      : is_reference_(options.reference), precision_(options.precision) {}

  std::string name() const override { return "cpu"; }
  Tuned tuned_for() const override { return {processor().isa, ""}; }

  void optimize(Graph& graph, const Folding& folding) const override {
    if (is_reference_) return;
    if (processor().integer_kernels != nullptr) fuse_quantized(graph, folding);
    fuse_prologues(graph, folding);
    fuse_scales_and_shifts(graph, folding);
    repeat_multiplied_channels(graph, folding);
    fuse_gates(graph, folding);
    part_joint_projections(graph, folding);
  }

  Kernel bind(const Binding& binding) const override {
    if (Kernel kernel = bind_exactly(binding)) return kernel;
    return bind_widened(binding, [&](const Binding& widened) { return bind_exactly(widened); });
  }

  std::vector<HostPanels> share_weights(const Binding& binding) const override {
    if (is_reference_) return {};
    if (binding.node().is("doppio.Experts")) return tuned::share_experts(binding);
    if (binding.node().is("doppio.BlockLinear")) return tuned::share_block_linear(binding);
    return {};
  }

  Core core() const override {
    if (is_reference_) return {};
    constexpr double kCyclesForFarByte = 0.15;
    const auto in_floats = static_cast<double>(2 * tuned::table().lanes);
    const double rounded = precision_ == Precision::kBf16 ? tuned::bfloat16::table().products_per_cycle : 0;
    return {processor().l2_bytes, std::max(in_floats, rounded), kCyclesForFarByte};
  }

  DynamicKernel find_dynamic(const Node& node) const override { return find_dynamic_kernel(node.op()); }

 private:
  Kernel bind_exactly(const Binding& binding) const {
    Kernel kernel = is_reference_ ? Kernel() : bind_tuned(binding, precision_);
    return kernel ? kernel : bind_plain(binding);
  }

  bool is_reference_;
  Precision precision_;
};

}  // namespace

std::unique_ptr<Backend> create_backend(const ModelOptions& options) {
  const bool needs_gpu = options.precision == Precision::kFp16 || options.precision == Precision::kTf32 ||
                         options.precision == Precision::kFp8;
  if (needs_gpu && options.device == "cpu") {
    fail(Fault::kUnsupported, "the CPU computes in fp32 or bf16; {} needs a GPU", name_of(options.precision));
  }
  processor();  // A bad DOPPIO_CPU_ISA fails here, not in a run.
  ModelOptions own = options;
  // What a GPU leaves to the CPU is not rounded.
  if (options.device != "cpu" && options.precision != Precision::kFp32) own.precision = Precision::kModel;
  return std::make_unique<CpuBackend>(own);
}

}  // namespace doppio::cpu
