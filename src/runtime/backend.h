// What the planner asks of a back end. A model owns one for its device, and one for the CPU, which takes
// whatever the first leaves.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "graph/builder.h"
#include "runtime/device.h"
#include "runtime/fusion.h"
#include "runtime/kernel.h"
#include "runtime/options.h"

namespace doppio {

// What an engine is tuned for.
struct Tuned {
  std::string architecture;  // "sm_90", "avx2". Empty for a back end that has no engines.
  std::string details;       // Whatever else a kernel's speed or code depends on: the GPU, the libraries.
};

// Every method may be called from several threads at once.
class Backend {
 public:
  virtual ~Backend();

  // "cpu", "cuda:0".
  virtual std::string name() const = 0;

  // Null if its kernels work on host memory.
  virtual const Device* device() const { return nullptr; }

  virtual Tuned tuned_for() const { return {}; }

  // Whether products are faster in float16 and bfloat16. Without that, such a model is computed in float32.
  virtual bool has_narrow_products() const { return false; }

  // Its own passes, which run after the shared ones.
  virtual void optimize(Graph& /*graph*/, const Folding& /*folding*/) const {}

  // An empty kernel declines the node: the planner then tries its expansion, and the CPU.
  virtual Kernel bind(const Binding& binding) const = 0;

  // What should replace a plan's fusible steps. Those without a kernel must all be covered.
  virtual std::vector<FusedStep> fuse(std::span<const StepOutline> /*steps*/, const Threads& /*threads*/,
                                      Tuning& /*tuning*/) const {
    return {};
  }

  // Null if it has none. Only the CPU is asked.
  virtual DynamicKernel find_dynamic(const Node& /*node*/) const { return nullptr; }
};

struct DeviceInfo {
  std::string name;
  std::string description;
  bool is_available = false;
};

// What a back end's module gives the library: it is the result of its one entry point:
//
//   extern "C" __attribute__((visibility("default"))) const void* doppio_module_<name>();
struct Module {
  const char* build_id;  // kBuildId, from core/build.h. It stays first, so that any build can read it.

  // `options.device` is "<name>" or "<name>:<index>". Fails if the device or the precision cannot be had.
  std::unique_ptr<Backend> (*create)(const ModelOptions& options);

  // Never empty: with no usable device, one entry says why.
  std::vector<DeviceInfo> (*list_devices)();

  // The memory of the device with this name, which lasts. Null if callers cannot have tensors there.
  const Device& (*open_device)(const std::string& name) = nullptr;
};

}  // namespace doppio
