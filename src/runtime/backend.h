// What the planner asks of a back end. A model owns one for its device, and one for the CPU, which takes
// whatever the first leaves.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "graph/builder.h"
#include "runtime/kernel.h"
#include "runtime/options.h"

namespace doppio {

// Kernels that a stream can queue again, with the same addresses, for about the cost of one.
class Recording {
 public:
  virtual ~Recording() = default;
  virtual void replay() = 0;
};

// A device's queue and library handles. One run at a time has it, though not always on the same thread.
class Stream {
 public:
  virtual ~Stream();

  // These bracket each use by a thread. leave() waits for the queue if the run failed, and must not throw.
  virtual void enter() = 0;
  virtual void leave() noexcept = 0;

  // Queued in order with the kernels. The host memory is valid until the next synchronize().
  virtual void upload(void* device, const void* host, size_t bytes) = 0;
  virtual void download(void* host, const void* device, size_t bytes) = 0;

  // Waits for everything queued, and reports its errors.
  virtual void synchronize() = 0;

  // Notes the kernels that `enqueue` queues, without running them. Null if it cannot.
  virtual std::unique_ptr<Recording> record(FunctionRef<void()> /*enqueue*/) { return nullptr; }
};

// The memory of a back end that does not compute in the host's. Any thread may call these.
class Device {
 public:
  virtual ~Device();

  // Aligned to 256.
  virtual std::shared_ptr<std::byte> allocate(size_t bytes) const = 0;
  virtual std::shared_ptr<std::byte> allocate_zeros(size_t bytes) const = 0;
  virtual uint64_t free_bytes() const = 0;

  // A finished copy of a constant.
  virtual std::shared_ptr<std::byte> upload(const Tensor& constant) const = 0;

  virtual std::unique_ptr<Stream> create_stream() const = 0;
};

// Every method may be called from several threads at once.
class Backend {
 public:
  virtual ~Backend();

  // "cpu", "cuda:0".
  virtual std::string name() const = 0;

  // Null if its kernels work on host memory.
  virtual const Device* device() const { return nullptr; }

  // Its own passes, which run after the shared ones.
  virtual void optimize(Graph& /*graph*/, const Folding& /*folding*/) const {}

  // An empty kernel declines the node: the planner then tries its expansion, and the CPU.
  virtual Kernel bind(const Binding& binding) const = 0;

  // Null if it has none. Only the CPU is asked.
  virtual DynamicKernel find_dynamic(const Node& /*node*/) const { return nullptr; }
};

struct DeviceInfo {
  std::string name;
  std::string description;
  bool is_available = false;
};

// What a back end's module gives the library, from its one entry point:
//
//   extern "C" __attribute__((visibility("default"))) const doppio::Module* doppio_module_<name>();
struct Module {
  const char* build_id;  // kBuildId, from core/build.h. It stays first, so that any build can read it.

  // `options.device` is "<name>" or "<name>:<index>". Fails if the device or the precision cannot be had.
  std::unique_ptr<Backend> (*create)(const ModelOptions& options);

  // Never empty: with no usable device, one entry says why.
  std::vector<DeviceInfo> (*list_devices)();
};

}  // namespace doppio
