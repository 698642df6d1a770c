#include "backends/vulkan/stream.h"

#include <chrono>
#include <cmath>
#include <cstring>
#include <utility>

#include "core/memory.h"

namespace doppio::vulkan {
namespace {

constexpr size_t kSpillOffset = Heap::kAlignment;
constexpr size_t kMostSpilledBytes = 4096;

// Waking a thread takes a driver longer than a small model's whole run.
constexpr auto kLongestSpin = std::chrono::milliseconds(5);

// Moving a byte takes about as long as so many multiply-adds.
constexpr double kWorkForByte = 16;

void add_barrier(VkCommandBuffer commands, VkPipelineStageFlags from, VkAccessFlags writes,
                 VkPipelineStageFlags to, VkAccessFlags accesses) {
  const VkMemoryBarrier barrier = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, writes, accesses};
  vkCmdPipelineBarrier(commands, from, to, 0, 1, &barrier, 0, nullptr, 0, nullptr);
}

constexpr VkPipelineStageFlags kComputeStage = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT;
constexpr VkPipelineStageFlags kBothStages = kComputeStage | VK_PIPELINE_STAGE_TRANSFER_BIT;
constexpr VkAccessFlags kShaderAccesses = VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT;
constexpr VkAccessFlags kAllWrites = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;

}  // namespace

// ---- CommandList ----

CommandList::CommandList(const Gpu& gpu) : device_(gpu.handle()) {
  const VkCommandPoolCreateInfo request = {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                           .queueFamilyIndex = gpu.capabilities().queue_family};
  check(vkCreateCommandPool(device_, &request, nullptr, &pool_), "create a command pool");
}

CommandList::~CommandList() { vkDestroyCommandPool(device_, pool_, nullptr); }

VkCommandBuffer CommandList::begin(Action action, bool overlaps) {
  if (open_.commands == VK_NULL_HANDLE) {
    if (used_ == buffers_.size()) {
      const VkCommandBufferAllocateInfo request = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, nullptr,
                                                   pool_, VK_COMMAND_BUFFER_LEVEL_PRIMARY, 1};
      VkCommandBuffer buffer = VK_NULL_HANDLE;
      check(vkAllocateCommandBuffers(device_, &request, &buffer), "record commands");
      buffers_.push_back(buffer);
    }
    const VkCommandBufferBeginInfo start = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
    check(vkBeginCommandBuffer(buffers_[used_], &start), "record commands");
    open_ = {buffers_[used_++], 0};
  }

  if (std::exchange(last_, action) != action || action == kOtherCopy) {
    add_barrier(open_.commands, kBothStages, kAllWrites, kBothStages,
                kShaderAccesses | kAllWrites | VK_ACCESS_TRANSFER_READ_BIT);
  } else if (action == kKernel && !overlaps) {
    add_barrier(open_.commands, kComputeStage, VK_ACCESS_SHADER_WRITE_BIT, kComputeStage, kShaderAccesses);
  }
  return open_.commands;
}

void CommandList::let_host_read() {
  add_barrier(begin(kDownload), kBothStages, kAllWrites, VK_PIPELINE_STAGE_HOST_BIT, VK_ACCESS_HOST_READ_BIT);
}

CommandList::Batch CommandList::close() {
  last_ = kNothing;
  const Batch batch = std::exchange(open_, {});
  if (batch.commands != VK_NULL_HANDLE) check(vkEndCommandBuffer(batch.commands), "record commands");
  return batch;
}

void CommandList::reset() {
  vkResetCommandPool(device_, pool_, 0);
  used_ = 0;
  open_ = {};
  last_ = kNothing;
}

// ---- CommandStream ----

class CommandStream::Recorded final : public Recording {
 public:
  explicit Recorded(CommandStream& owner) : stream(owner), commands(owner.gpu_) {}

  void replay() override {
    if (reports) stream.report();
    stream.end_batch();
    for (const CommandList::Batch& batch : batches) stream.enqueue(batch);
  }

  CommandStream& stream;
  CommandList commands;
  std::vector<CommandList::Batch> batches;
  bool reports = false;
};

CommandStream::CommandStream(const Gpu& gpu, const Threads* threads)
    : gpu_(gpu),
      threads_(threads),
      own_commands_(gpu),
      memory_(gpu.allocate(kSpillOffset + kMostSpilledBytes)) {
  const VkFenceCreateInfo request = {VK_STRUCTURE_TYPE_FENCE_CREATE_INFO};
  check(vkCreateFence(gpu.handle(), &request, nullptr, &fence_), "create a fence");
}

CommandStream::~CommandStream() { vkDestroyFence(gpu_.handle(), fence_, nullptr); }

void CommandStream::enqueue(const CommandList::Batch& batch) {
  if (!unsent_.empty() && unsent_work_ + batch.work > gpu_.capabilities().work_limit()) {
    gpu_.submit(unsent_, VK_NULL_HANDLE);
    unsent_.clear();
    unsent_work_ = 0;
  }
  unsent_.push_back(batch.commands);
  unsent_work_ += batch.work;
  is_idle_ = false;
}

void CommandStream::end_batch() {
  const CommandList::Batch batch = commands_->close();
  if (batch.commands == VK_NULL_HANDLE) return;
  recording_ != nullptr ? recording_->batches.push_back(batch) : enqueue(batch);
}

std::unique_ptr<Recording> CommandStream::record(FunctionRef<void()> enqueue) {
  auto recorded = std::make_unique<Recorded>(*this);
  const std::unique_ptr<CommandStream, void (*)(CommandStream*)> restore(this, [](CommandStream* stream) {
    stream->commands_ = &stream->own_commands_;
    stream->recording_ = nullptr;
  });
  recording_ = recorded.get();
  commands_ = &recorded->commands;
  enqueue();
  end_batch();
  return recorded;
}

void CommandStream::dispatch(const Dispatch& dispatch) {
  const Capabilities& capabilities = gpu_.capabilities();
  std::span<const std::byte> pushed = dispatch.arguments;
  const uint64_t spilled = gpu_.address_of(memory_.get() + kSpillOffset);
  if (kPushHeaderBytes + pushed.size() > capabilities.push_bytes) {
    const auto [buffer, offset] = gpu_.locate(memory_.get() + kSpillOffset);
    vkCmdUpdateBuffer(commands_->begin(CommandList::kOtherCopy), buffer->handle(), offset, pushed.size(),
                      pushed.data());
    pushed = std::as_bytes(std::span(&spilled, 1));
  }

  is_idle_ &= recording_ != nullptr;
  const double block_work = std::max(dispatch.work / static_cast<double>(dispatch.blocks), 1.0);
  const auto most = static_cast<int64_t>(
      std::clamp<double>(capabilities.work_limit() / block_work, 1, capabilities.most_blocks));
  const int64_t share = ceil_div(dispatch.blocks, ceil_div(dispatch.blocks, most));
  VkPipelineLayout layout = gpu_.pipelines().layout();
  for (int64_t first = 0; first < dispatch.blocks; first += share) {
    const int64_t count = std::min(share, dispatch.blocks - first);
    const double work = block_work * static_cast<double>(count);
    if (commands_->open_work() + work > capabilities.work_limit()) end_batch();
    VkCommandBuffer commands = commands_->begin(CommandList::kKernel, dispatch.overlaps || first > 0);
    const uint32_t header[] = {static_cast<uint32_t>(first), 0};
    vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, dispatch.pipeline);
    vkCmdPushConstants(commands, layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof header, header);
    vkCmdPushConstants(commands, layout, VK_SHADER_STAGE_COMPUTE_BIT, sizeof header, pushed.size(),
                       pushed.data());
    vkCmdDispatch(commands, static_cast<uint32_t>(count), 1, 1);
    commands_->add_work(work);
  }
}

const void* CommandStream::report() {
  if (recording_ != nullptr) {
    recording_->reports = true;
    return memory_.get();
  }
  if (!std::exchange(is_report_clear_, true)) clear(memory_.get(), sizeof report_);
  may_report_ = true;
  return memory_.get();
}

Location CommandStream::stage(size_t bytes) {
  if (staging_.empty() || staged_bytes_ + bytes > staging_.back()->size()) {
    const size_t earlier = staging_.empty() ? 0 : staging_.back()->size();
    const size_t size =
        std::max<size_t>(bytes, std::clamp<uint64_t>(earlier + bytes, kMebibyte, gpu_.largest_allocation()));
    staging_.push_back(
        std::make_unique<Buffer>(gpu_.handle(), gpu_.capabilities(), size, Buffer::Use::kStaging));
    staged_bytes_ = 0;
  }
  const size_t next = staged_bytes_ + round_up(static_cast<int64_t>(bytes), Heap::kAlignment);
  return {staging_.back().get(), std::exchange(staged_bytes_, next)};
}

void CommandStream::copy_on_host(void* target, const void* source, size_t bytes) const {
  const auto copy_range = [&](int64_t begin, int64_t end) {
    std::memcpy(static_cast<std::byte*>(target) + begin, static_cast<const std::byte*>(source) + begin,
                end - begin);
  };
  const auto count = static_cast<int64_t>(bytes);
  threads_ != nullptr&& bytes >= kMebibyte ? threads_->for_ranges(count, 1, copy_range)
                                           : copy_range(0, count);
}

void CommandStream::copy(void* target, const void* source, size_t bytes) {
  if (bytes == 0) return;
  Location to = gpu_.locate(target);
  Location from = gpu_.locate(source);
  const bool is_upload = from.buffer == nullptr;
  const bool is_download = to.buffer == nullptr;
  if (is_upload && is_download) reject("the tensor is not on {}", gpu_.name());
  if (is_upload && is_idle_ && to.buffer->mapped() != nullptr)
    return copy_on_host(to.buffer->mapped() + to.offset, source, bytes);

  if (is_upload) {
    from = stage(bytes);
    copy_on_host(from.buffer->mapped() + from.offset, source, bytes);
  } else if (is_download) {
    to = stage(bytes);
    downloads_.push_back({target, to.buffer->mapped() + to.offset, bytes});
  }
  const VkBufferCopy region = {from.offset, to.offset, bytes};
  vkCmdCopyBuffer(commands_->begin(is_upload     ? CommandList::kUpload
                                   : is_download ? CommandList::kDownload
                                                 : CommandList::kOtherCopy),
                  from.buffer->handle(), to.buffer->handle(), 1, &region);
  commands_->add_work(kWorkForByte * static_cast<double>(bytes));
  is_idle_ = false;
}

// Allocations end at a multiple of 4.
void CommandStream::clear(void* target, size_t bytes) {
  if (bytes == 0) return;
  const auto [buffer, offset] = gpu_.locate(target);
  vkCmdFillBuffer(commands_->begin(CommandList::kOtherCopy), buffer->handle(), offset,
                  round_up(static_cast<int64_t>(bytes), 4), 0);
  is_idle_ = false;
}

void CommandStream::wait() {
  const auto deadline = std::chrono::steady_clock::now() + kLongestSpin;
  VkResult status = VK_NOT_READY;
  while (status == VK_NOT_READY && gpu_.capabilities().kind != DeviceInfo::kProcessor &&
         std::chrono::steady_clock::now() < deadline)
    status = vkGetFenceStatus(gpu_.handle(), fence_);
  if (status == VK_NOT_READY) status = vkWaitForFences(gpu_.handle(), 1, &fence_, VK_TRUE, UINT64_MAX);
  check(status, "finish the run");
}

void CommandStream::start_afresh() {
  vkResetFences(gpu_.handle(), 1, &fence_);
  own_commands_.reset();
  unsent_.clear();
  unsent_work_ = 0;
  downloads_.clear();
  if (!staging_.empty()) staging_.erase(staging_.begin(), staging_.end() - 1);
  staged_bytes_ = 0;
  may_report_ = false;
  is_idle_ = true;
}

void CommandStream::synchronize() {
  if (is_idle_) return;
  report_ = {};
  if (may_report_) copy(&report_, memory_.get(), sizeof report_);
  if (!downloads_.empty()) own_commands_.let_host_read();
  end_batch();
  gpu_.submit(unsent_, fence_);
  wait();
  for (const auto& [target, source, bytes] : downloads_) copy_on_host(target, source, bytes);
  start_afresh();
  is_report_clear_ &= report_.error == generator::DataError::kNone;
  report_.raise();
}

void CommandStream::leave() noexcept {
  if (is_idle_) return;
  gpu_.wait_until_idle();
  start_afresh();
  is_report_clear_ = false;
}

}  // namespace doppio::vulkan
