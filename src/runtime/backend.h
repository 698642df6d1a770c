// What the planner asks of a back end. A model owns one for its device, and one for the CPU, which takes
// whatever the first leaves.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "graph/builder.h"
#include "runtime/device.h"
#include "runtime/fusion.h"
#include "runtime/host_panels.h"
#include "runtime/kernel.h"
#include "runtime/options.h"

namespace doppio {

// What an engine is tuned for.
struct Tuned {
  std::string architecture;  // "sm_90", "avx2". Empty for a back end that has no engines.
  std::string details;       // Whatever else a kernel's speed or code depends on: the GPU, the libraries.
};

// What a node takes of a device's memory.
struct Footprint {
  uint64_t weights;
  uint64_t scratch;
  uint64_t streaming = 0;  // More scratch, if its weights are streamed. Zero if they cannot be.
};

// One of the CPU's cores, as the planner sees it.
struct Core {
  size_t cache_bytes = 0;  // Its largest cache of its own. With none, no steps are chained.
  double products_per_cycle = 0;
  double cycles_for_far_byte = 0;  // One from outside that cache.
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

  // For a node with packed weights, and at most so many rows. Nothing if they keep about their stored size.
  virtual std::optional<Footprint> footprint(const Node& /*node*/, int64_t /*rows*/) const { return {}; }

  // The CPU gives a product's packed weights, one for each matrix or role, and a device binds a kernel that
  // streams them. Either may decline.
  virtual std::vector<HostPanels> share_weights(const Binding& /*binding*/) const { return {}; }
  virtual Kernel bind_streamed(const Binding& /*binding*/, std::span<const HostPanels> /*weights*/) const {
    return {};
  }

  // What should replace a plan's fusible steps. Those without a kernel must all be covered.
  virtual std::vector<FusedStep> fuse(std::span<const StepOutline> /*steps*/, const Threads& /*threads*/,
                                      Tuning& /*tuning*/) const {
    return {};
  }

  // Only the CPU is asked for these. The second is null if it has none.
  virtual Core core() const { return {}; }
  virtual DynamicKernel find_dynamic(const Node& /*node*/) const { return nullptr; }
};

// A model's own.
struct Backends {
  std::unique_ptr<Backend> cpu;
  std::unique_ptr<Backend> preferred;                  // Null when the CPU is all there is.
  std::vector<std::unique_ptr<Backend>> further = {};  // Of the same kind, for a model that is split.

  size_t device_count() const { return 1 + further.size(); }
  const Backend& at(size_t device) const {
    return device > 0 ? *further[device - 1] : preferred ? *preferred : *cpu;
  }
};

struct DeviceInfo {
  enum Kind { kProcessor, kIntegrated, kDiscrete };  // The first includes software renderers.

  std::string name;
  std::string description;
  bool is_available = false;
  Kind kind = kProcessor;
  uint64_t memory_bytes = 0;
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
