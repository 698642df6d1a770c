// The OpenCL back end, and its module's entry point.
#include "backends/generator/generator.h"
#include "backends/opencl/bindings.h"
#include "core/build.h"
#include "graph/passes/passes.h"
#include "runtime/device_name.h"

namespace doppio::opencl {
namespace {

class OpenClBackend final : public Backend {
 public:
  explicit OpenClBackend(const ModelOptions& options)
      : device_(ClDevice::open(device_index(options.device))) {
    if (options.precision != Precision::kModel && options.precision != Precision::kFp32) {
      fail(Fault::kUnsupported, "OpenCL computes in fp32; {} needs CUDA", name_of(options.precision));
    }
  }

  std::string name() const override { return device_.name(); }
  const Device* device() const override { return &device_; }
  Tuned tuned_for() const override { return {"opencl", device_.description()}; }

  void optimize(Graph& graph, const Folding& folding) const override {
    const Rule rules[] = {uncover_product};
    rewrite(graph, folding, rules);
  }

  Kernel bind(const Binding& binding) const override {
    Kernel kernel = bind_product(binding);
    if (!kernel) kernel.is_fusible = generator::can_generate(binding, kernel.captured);
    return kernel;
  }

  std::vector<FusedStep> fuse(std::span<const StepOutline> steps, const Threads& /*threads*/,
                              Tuning& tuning) const override {
    return generate_kernels(device_, steps, tuning);
  }

 private:
  const ClDevice& device_;
};

std::unique_ptr<Backend> create(const ModelOptions& options) {
  return std::make_unique<OpenClBackend>(options);
}

constexpr Module kModule = {kBuildId, create, ClDevice::list};

}  // namespace
}  // namespace doppio::opencl

extern "C" __attribute__((visibility("default"))) const void* doppio_module_opencl() {
  return &doppio::opencl::kModule;
}
