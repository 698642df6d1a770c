// GPUs that run the CPU's kernels, each as late as the stream's rules allow. So a plan that lacks a wait
// reads stale memory, every time.
#include <atomic>
#include <cstring>
#include <deque>

#include "backends/cpu/backend.h"
#include "core/memory.h"
#include "gpus.h"

namespace doppio::generate {
namespace {

class LazyStream final : public Stream {
 public:
  void queue(std::function<void()> work) { queue_.push_back(std::move(work)); }

  void enter() override {}
  void leave() noexcept override { queue_.clear(); }
  void upload(void* device, const void* host, size_t bytes) override {
    queue([=] { std::memcpy(device, host, bytes); });
  }
  void download(void* host, const void* device, size_t bytes) override { upload(host, device, bytes); }
  void synchronize() override { run(queue_.size()); }
  void mark_downloads() override { marked_ = queue_.size(); }
  void await_downloads() override { run(marked_); }

 private:
  void run(size_t count) {
    for (marked_ = 0; count > 0; --count, queue_.pop_front()) queue_.front()();
  }

  std::deque<std::function<void()>> queue_;
  size_t marked_ = 0;
};

class SimulatedGpu final : public Device {
 public:
  explicit SimulatedGpu(std::string name) : name_(std::move(name)) {}

  const std::string& name() const override { return name_; }
  uint64_t free_bytes() const override { return kBytes - used_; }

  std::shared_ptr<std::byte> allocate(size_t bytes) const override { return allocate_zeros(bytes); }
  std::shared_ptr<std::byte> allocate_zeros(size_t bytes) const override {
    if (bytes > free_bytes()) fail(Fault::kLimit, "{} is out of memory", name_);
    used_ += bytes;
    const std::shared_ptr<std::byte> memory = doppio::allocate_zeros(bytes);
    return {memory.get(), [this, memory, bytes](std::byte*) { used_ -= bytes; }};
  }

  void copy(void* target, const void* source, size_t bytes) const override {
    std::memcpy(target, source, bytes);
  }
  std::unique_ptr<Stream> create_stream(const Threads& /*threads*/) const override {
    return std::make_unique<LazyStream>();
  }

 private:
  static constexpr uint64_t kBytes = uint64_t{1} << 30;

  std::string name_;
  mutable std::atomic<uint64_t> used_ = 0;
};

class SimulatedBackend final : public Backend {
 public:
  SimulatedBackend(const Device& gpu, const ModelOptions& options)
      : gpu_(gpu), cpu_(cpu::create_backend(options)), streams_(options.precision != Precision::kFp32) {}

  std::string name() const override { return gpu_.name(); }
  const Device* device() const override { return &gpu_; }

  Kernel bind(const Binding& binding) const override {
    Kernel kernel = cpu_->bind(binding);
    if (!kernel) return kernel;
    kernel.run = [run = kernel.run](const Frame& frame) {
      static_cast<LazyStream*>(frame.stream)
          ->queue([run, frame, inputs = std::vector(frame.inputs.begin(), frame.inputs.end()),
                   outputs = std::vector(frame.outputs.begin(), frame.outputs.end())] {
            run({inputs, outputs, frame.scratch, frame.threads, nullptr});
          });
    };
    return kernel;
  }

  std::optional<Footprint> footprint(const Node& node, int64_t /*rows*/) const override {
    if (!node.is("doppio.BlockLinear") && !node.is("doppio.Experts")) return std::nullopt;
    Footprint footprint = {0, 0, streams_ ? 1U : 0U};
    for (const Value* input : node.inputs)
      footprint.weights +=
          input != nullptr && input->dtype == DType::kUint8 ? input->constant.byte_count() : 0;
    return footprint;
  }

  Kernel bind_streamed(const Binding& binding, std::span<const HostPanels> /*weights*/) const override {
    Kernel kernel = bind(binding);
    kernel.name = "streamed";
    return kernel;
  }

 private:
  const Device& gpu_;
  std::unique_ptr<Backend> cpu_;
  bool streams_;
};

}  // namespace

std::unique_ptr<Backend> open_gpu(const ModelOptions& options, int number) {
  static const std::array<SimulatedGpu, 2> gpus = {SimulatedGpu("gpu:0"), SimulatedGpu("gpu:1")};
  return std::make_unique<SimulatedBackend>(gpus.at(number), options);
}

}  // namespace doppio::generate
