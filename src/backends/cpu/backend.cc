#include "backends/cpu/backend.h"

#include "backends/cpu/plain/plain.h"
#include "backends/cpu/processor.h"
#include "backends/cpu/tuned/tuned.h"
#include "backends/cpu/widen.h"
#include "graph/passes/passes.h"

namespace doppio::cpu {
namespace {

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(const ModelOptions& options)
      : is_reference_(options.reference), computes_in_fp32_(options.precision == Precision::kFp32) {}

  std::string name() const override { return "cpu"; }
  Tuned tuned_for() const override { return {processor().isa, ""}; }

  void optimize(Graph& graph, const Folding& folding) const override {
    if (computes_in_fp32_) raise_precision(graph, folding);
    if (!is_reference_ && processor().integer_kernels != nullptr) fuse_quantized(graph, folding);
  }

  Kernel bind(const Binding& binding) const override {
    if (Kernel kernel = bind_exactly(binding)) return kernel;
    return bind_widened(binding, [&](const Binding& widened) { return bind_exactly(widened); });
  }

  DynamicKernel find_dynamic(const Node& node) const override { return find_dynamic_kernel(node.op()); }

 private:
  Kernel bind_exactly(const Binding& binding) const {
    Kernel kernel = is_reference_ ? Kernel() : bind_tuned(binding, !computes_in_fp32_);
    return kernel ? kernel : bind_plain(binding);
  }

  bool is_reference_;
  bool computes_in_fp32_;
};

}  // namespace

std::unique_ptr<Backend> create_backend(const ModelOptions& options) {
  const bool lowers_precision =
      options.precision != Precision::kModel && options.precision != Precision::kFp32;
  if (lowers_precision && options.device == "cpu") {
    fail(Fault::kUnsupported, "the CPU computes in fp32; the other precisions need a GPU");
  }
  processor();  // A bad DOPPIO_CPU_ISA fails here, not in a run.
  return std::make_unique<CpuBackend>(options);
}

}  // namespace doppio::cpu
