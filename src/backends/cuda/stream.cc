#include "backends/cuda/stream.h"

#include <utility>

#include "backends/generator/generator.h"
#include "core/trace.h"

namespace doppio::cuda {
namespace {

// A CUDA graph: one launch queues all of its kernels, and the GPU runs them with smaller gaps.
class GraphRecording final : public Recording {
 public:
  GraphRecording(CudaStream& stream, CUcontext context, CUgraphExec graph,
                 std::vector<std::shared_ptr<std::byte>> kept)
      : stream_(stream), context_(context), graph_(graph), kept_(std::move(kept)) {}
  GraphRecording(const GraphRecording&) = delete;
  GraphRecording& operator=(const GraphRecording&) = delete;

  ~GraphRecording() override {
    const ContextScope scope(context_);
    driver().cuGraphExecDestroy(graph_);
  }

  void replay() override { check(driver().cuGraphLaunch(graph_, stream_.handle()), "launch a graph"); }

 private:
  CudaStream& stream_;
  CUcontext context_;
  CUgraphExec graph_;
  std::vector<std::shared_ptr<std::byte>> kept_;
};

class CudaEvent final : public Event {
 public:
  CudaEvent(CUcontext context, CUstream stream)
      : context_(context), event_(nullptr, driver().cuEventDestroy) {
    const ContextScope scope(context_);
    event_ = create_event();
    check(driver().cuEventRecord(event_.get(), stream), "record an event");
  }
  CudaEvent(const CudaEvent&) = delete;
  CudaEvent& operator=(const CudaEvent&) = delete;

  ~CudaEvent() override {
    const ContextScope scope(context_);
    event_.reset();
  }

  bool has_passed() const override {
    const ContextScope scope(context_);
    const CUresult result = driver().cuEventQuery(event_.get());
    if (result != CUDA_ERROR_NOT_READY) check(result, "finish the run");
    return result == CUDA_SUCCESS;
  }

 private:
  CUcontext context_;
  OwnedEvent event_;
};

class LaunchConfig : public CUlaunchConfig {
 public:
  LaunchConfig(const Launch& kernel, CUstream stream)
      : CUlaunchConfig{
            kernel.blocks, 1,       1, kernel.threads, 1, 1, static_cast<unsigned>(kernel.shared_bytes),
            stream,        nullptr, 0} {
    attrs = attributes_.data();
    if (kernel.overlaps)
      add(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION).programmaticStreamSerializationAllowed = 1;
    if (kernel.cluster > 1) add(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION).clusterDim = {kernel.cluster, 1, 1};
    if (kernel.is_cooperative) add(CU_LAUNCH_ATTRIBUTE_COOPERATIVE).cooperative = 1;
  }
  LaunchConfig(const LaunchConfig&) = delete;
  LaunchConfig& operator=(const LaunchConfig&) = delete;

 private:
  CUlaunchAttributeValue& add(CUlaunchAttributeID id) {
    attributes_[numAttrs].id = id;
    return attributes_[numAttrs++].value;
  }

  std::array<CUlaunchAttribute, 2> attributes_ = {};
};

void raise(const Complaint& complaint) {
  generator::Report{static_cast<generator::DataError>(complaint.kind), complaint.index, complaint.extent,
                    reinterpret_cast<uintptr_t>(complaint.node)}
      .raise();
}

}  // namespace

CudaStream::CudaStream(const Gpu& gpu, const Threads& threads)
    : device_(gpu),
      context_(gpu.context()),
      counters_(gpu.allocate_zeros(kCounters * sizeof(unsigned))),
      stream_(nullptr, driver().cuStreamDestroy),
      pinned_(nullptr, driver().cuMemFreeHost),
      event_(nullptr, driver().cuEventDestroy),
      staging_(threads),
      copy_launch_{gpu.find("copy_list")},
      persistent_(gpu) {
  const ContextScope scope(context_);
  stream_ = create_stream();
  event_ = create_event();

  void* pinned = nullptr;
  check(driver().cuMemHostAlloc(&pinned, sizeof(Complaint), CU_MEMHOSTALLOC_DEVICEMAP), "pin host memory");
  pinned_.reset(pinned);
  complaint_ = new (pinned) Complaint{};
  CUdeviceptr address = 0;
  check(driver().cuMemHostGetDevicePointer(&address, pinned, 0), "map host memory");
  device_complaint_ = reinterpret_cast<Complaint*>(address);  // NOLINT(performance-no-int-to-ptr)
}

CudaStream::~CudaStream() {
  const ContextScope scope(context_);
  cudnn_.reset();
  ring_.reset();
  staging_.release();
  event_.reset();
  pinned_.reset();
  stream_.reset();
}

void CudaStream::enter() { scope_.emplace(context_); }

void CudaStream::leave() noexcept {
  copies_.count = 0;
  phases_.clear();
  if (std::exchange(is_busy_, false)) {
    driver().cuStreamSynchronize(stream_.get());
    *complaint_ = {};
  }
  kept_.clear();
  if (ring_) ring_->stop();
  staging_.discard();
  scope_.reset();
}

bool CudaStream::list_copy(void* target, const void* source, size_t bytes, bool is_upload) {
  // A larger copy takes longer than its launch.
  constexpr size_t kMostListedBytes = size_t{16} << 20;
  constexpr size_t kMostBytesOfHost = size_t{64} << 10;
  const auto is_aligned = [](const void* address) { return address_of(address) % CopyList::kUnitBytes == 0; };
  const void* far_end = is_upload ? source : target;
  if (!is_aligned(is_upload ? target : source) || bytes > kMostListedBytes) return false;
  if (!is_aligned(far_end) || place_of(far_end).type != CU_MEMORYTYPE_DEVICE) {
    if (bytes > kMostBytesOfHost) return false;
    if (is_upload) source = staging_.hold(source, bytes);
    if (!is_upload) target = staging_.expect(target, bytes);
    if (source == nullptr || target == nullptr) return false;
  }

  launch_phases();
  // A download may read what an upload writes, or write what it reads.
  if (copies_.count == CopyList::kCapacity || (copies_.count > 0 && is_upload != are_uploads_))
    launch_copies();
  if (copies_.count == 0) copy_launch_.blocks = 0;
  are_uploads_ = is_upload;
  last_ = {};
  copies_.copies[copies_.count++] = {source, target, static_cast<uint32_t>(bytes), copy_launch_.blocks};
  copy_launch_.blocks +=
      ceil_div(static_cast<int64_t>(bytes), CopyList::kUnitsPerBlock * CopyList::kUnitBytes);
  return true;
}

void CudaStream::launch_copies() {
  const CopyList list = copies_;
  copies_.count = 0;
  launch(copy_launch_, &list);
}

void CudaStream::upload(void* device, const void* host, size_t bytes) {
  if (bytes > 0 && !list_copy(device, host, bytes, true)) staging_.upload(device, host, bytes, handle());
}

void CudaStream::download(void* host, const void* device, size_t bytes) {
  if (bytes > 0 && !list_copy(host, device, bytes, false)) staging_.download(host, device, bytes, handle());
}

void CudaStream::synchronize() {
  launch_waiting();
  is_busy_ = false;
  check(driver().cuStreamSynchronize(stream_.get()), "finish the run");
  if (complaint_->kind != Complaint::kNone) raise(std::exchange(*complaint_, {}));
  staging_.deliver();
}

void CudaStream::mark_downloads() {
  check(driver().cuEventRecord(event_.get(), handle()), "record an event");
}

void CudaStream::await_downloads() {
  // What was queued since the mark is meant to run while the host works.
  launch_phases();
  check(driver().cuEventSynchronize(event_.get()), "finish a copy");
  staging_.hand_over();
}

void CudaStream::prefetch(std::span<const Transfer* const> transfers) {
  if (!ring_) ring_ = std::make_unique<WeightRing>(device_);
  ring_->start(transfers);
}

void CudaStream::wait_for(void* other) {
  const ContextScope scope(context_);
  check(driver().cuEventRecord(event_.get(), static_cast<CUstream>(other)), "use the caller's stream");
  check(driver().cuStreamWaitEvent(stream_.get(), event_.get(), 0), "use the caller's stream");
}

std::unique_ptr<Recording> CudaStream::record(FunctionRef<void()> enqueue) {
  // Relaxed, so that other threads may allocate and synchronise meanwhile.
  check(driver().cuStreamBeginCapture(handle(), CU_STREAM_CAPTURE_MODE_RELAXED), "record a graph");
  const auto kept_before = std::ssize(kept_);
  std::exception_ptr failure;
  try {
    enqueue();
    launch_waiting();
  } catch (...) {
    phases_.clear();
    failure = std::current_exception();
  }

  CUgraph graph = nullptr;
  CUgraphExec executable = nullptr;
  CUresult result = driver().cuStreamEndCapture(stream_.get(), &graph);
  if (result == CUDA_SUCCESS) {
    if (!failure) result = driver().cuGraphInstantiateWithFlags(&executable, graph, 0);
    driver().cuGraphDestroy(graph);
  }
  // The caller then queues the kernels one by one, and meets the failure again if it was theirs.
  if (failure || result != CUDA_SUCCESS) {
    trace("not recorded as a CUDA graph: status {}", static_cast<int>(result));
    return nullptr;
  }
  return std::make_unique<GraphRecording>(*this, context_, executable,
                                          std::vector(kept_.begin() + kept_before, kept_.end()));
}

void CudaStream::lend(FunctionRef<void(void*)> use) {
  const ContextScope scope(context_);
  use(handle());
}

std::unique_ptr<Event> CudaStream::mark() { return std::make_unique<CudaEvent>(context_, handle()); }

int Launch::clusters_at_once() const {
  const LaunchConfig launch(*this, nullptr);
  int count = 0;
  check(driver().cuOccupancyMaxActiveClusters(&count, function, &launch), "query a kernel");
  return count;
}

void CudaStream::launch(const Launch& kernel, const void* arguments) {
  void* parameters[] = {const_cast<void*>(arguments)};
  launch_waiting();
  Launch sized = kernel;
  if (last_.solitary_bytes == 0) sized.shared_bytes = std::max(kernel.shared_bytes, kernel.solitary_bytes);
  const LaunchConfig launch(sized, handle());
  check(driver().cuLaunchKernelEx(&launch, kernel.function, parameters, nullptr), "launch a kernel");
  last_ = kernel;
}

void CudaStream::launch_phase(const PhaseLaunch& phase) {
  if (copies_.count > 0) launch_copies();
  const bool may_join = persistent_.takes(phase);
  if (!may_join) launch_phases();
  phases_.push_back(phase);
  if (!may_join) launch_phases();
}

void CudaStream::launch_phases() {
  std::vector<PhaseLaunch> phases = std::exchange(phases_, {});
  if (PersistentKernel::gains_on(phases)) return persistent_.run(phases, *this);
  for (PhaseLaunch& phase : phases) {
    if (auto* product = std::get_if<ProductArguments>(&phase.arguments))
      product->is_early = phase.launch.solitary_bytes != 0 && last_.overlaps;
    std::visit([&](const auto& arguments) { launch(phase.launch, &arguments); }, phase.arguments);
  }
}

const void* CudaStream::keep(std::span<const std::byte> bytes) {
  std::byte* copy = kept_.emplace_back(device_.allocate(bytes.size())).get();
  device_.copy(copy, bytes.data(), bytes.size());
  return copy;
}

void CudaStream::copy(void* target, const void* source, size_t bytes) {
  check(driver().cuMemcpyAsync(address_of(target), address_of(source), bytes, handle()), "copy a tensor");
}

void CudaStream::clear(void* device, size_t bytes, uint8_t byte) {
  check(driver().cuMemsetD8Async(address_of(device), byte, bytes, handle()), "clear memory");
}

}  // namespace doppio::cuda
