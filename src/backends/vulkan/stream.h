// Records copies and kernels into command buffers, and submits them in batches that a desktop's watchdog
// allows.
#pragma once

#include "backends/generator/generator.h"
#include "backends/vulkan/gpu.h"
#include "runtime/kernel.h"

namespace doppio::vulkan {

// A launch's first block and a zero come before its arguments.
constexpr size_t kPushHeaderBytes = 8;

struct Dispatch {
  VkPipeline pipeline;
  std::span<const std::byte> arguments;
  int64_t blocks;
  double work;    // In multiply-adds, or what takes as long.
  bool overlaps;  // Whether it needs nothing of the dispatch before it.
};

// Command buffers that are recorded one after another, each with a barrier before what needs one.
class CommandList {
 public:
  struct Batch {
    VkCommandBuffer commands;
    double work;
  };

  explicit CommandList(const Gpu& gpu);
  CommandList(const CommandList&) = delete;
  CommandList& operator=(const CommandList&) = delete;
  ~CommandList();

  // Copies of one direction need no barrier between them.
  enum Action { kNothing, kKernel, kUpload, kDownload, kOtherCopy };
  VkCommandBuffer begin(Action action, bool overlaps = false);

  double open_work() const { return open_.work; }
  void add_work(double work) { open_.work += work; }
  void let_host_read();

  // Ends the open command buffer. It has no commands if there was none.
  Batch close();

  // Nothing may be running.
  void reset();

 private:
  VkDevice device_;
  VkCommandPool pool_ = VK_NULL_HANDLE;
  std::vector<VkCommandBuffer> buffers_;
  size_t used_ = 0;
  Batch open_ = {};
  Action last_ = kNothing;
};

class CommandStream final : public Stream {
 public:
  // `threads` help with large copies, and may be null.
  CommandStream(const Gpu& gpu, const Threads* threads);
  ~CommandStream() override;

  static CommandStream& of(const Frame& frame) { return static_cast<CommandStream&>(*frame.stream); }

  void enter() override {}
  void leave() noexcept override;
  void upload(void* device, const void* host, size_t bytes) override { copy(device, host, bytes); }
  void download(void* host, const void* device, size_t bytes) override { copy(host, device, bytes); }
  void synchronize() override;
  std::unique_ptr<Recording> record(FunctionRef<void()> enqueue) override;

  const Gpu& gpu() const { return gpu_; }

  // Either side may be the host's.
  void copy(void* target, const void* source, size_t bytes);
  void clear(void* target, size_t bytes);
  void dispatch(const Dispatch& dispatch);

  // Where a kernel reports bad data. synchronize() turns that into an error.
  const void* report();

 private:
  class Recorded;

  struct Download {
    void* target;
    const std::byte* source;
    size_t bytes;
  };

  Location stage(size_t bytes);
  void copy_on_host(void* target, const void* source, size_t bytes) const;
  void end_batch();
  void enqueue(const CommandList::Batch& batch);
  void wait();
  void start_afresh();

  const Gpu& gpu_;
  const Threads* threads_;
  CommandList own_commands_;
  CommandList* commands_ = &own_commands_;
  Recorded* recording_ = nullptr;
  std::vector<VkCommandBuffer> unsent_;
  double unsent_work_ = 0;
  bool is_idle_ = true;  // Whether nothing was queued since the last wait.

  std::vector<std::unique_ptr<Buffer>> staging_;  // Only the last has room.
  size_t staged_bytes_ = 0;
  std::vector<Download> downloads_;

  std::shared_ptr<std::byte> memory_;  // The report, and then arguments that are too large to push.
  bool may_report_ = false;
  bool is_report_clear_ = false;
  generator::Report report_ = {};
  VkFence fence_ = VK_NULL_HANDLE;
};

}  // namespace doppio::vulkan
