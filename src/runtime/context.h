// What one run borrows: arenas, streams, and lists that keep their capacity, so that a warm run allocates
// nothing. A stage leaves nothing in an arena, so subgraphs share their parent's context.
#pragma once

#include <chrono>
#include <deque>

#include "runtime/recycler.h"
#include "runtime/replays.h"

namespace doppio {

class Context {
 public:
  explicit Context(const Environment& environment);

  // Starts a run. `options` must outlive it.
  void begin(const RunOptions& options);

  // Runs a plan on a tensor for each of its stage's inputs and outputs.
  void execute(const Plan& plan, std::span<const Tensor> inputs, std::span<const Tensor> outputs);

  // Runs one node with no plan, through `run`, and reports it like a step.
  Tensors execute(const Node& node, const Tensors& inputs, FunctionRef<Tensors()> run);

  Tensor allocate_output(const Operand& type) { return outputs_.allocate(type.dtype, type.shape); }

  // The tensor itself, or a copy that is made once the caller's stream is done with it.
  Tensor to_host(const Tensor& tensor);

  // Waits for what the caller's stream had queued when the run began.
  void settle();

  // Fails if the caller has asked to stop.
  void poll() const;

  // Lists for a program to use, until the matching pop_lists().
  struct Lists {
    Tensors slots;
    Tensors inputs;
    Tensors outputs;
    Integers key;
  };
  Lists& push_lists();
  void pop_lists();

 private:
  using Clock = std::chrono::steady_clock;

  struct Arena {
    std::shared_ptr<std::byte> memory;
    size_t bytes = 0;

    std::byte* reserve(size_t wanted, FunctionRef<std::shared_ptr<std::byte>(size_t)> allocate);
  };

  // For one of the model's devices.
  struct Lane {
    std::unique_ptr<Stream> stream;
    Arena arena;
    Replays replays;
  };

  Stream* first_stream() const { return lanes_[0].stream.get(); }
  void run_step(const Step& step, Stream* stream);
  void observe_step(const Step& step, Stream* stream);
  void report(StepReport& step, Clock::time_point start) const;

  const Environment& environment_;
  const RunOptions* options_ = nullptr;
  Clock::time_point start_;
  Arena host_;
  std::vector<Lane> lanes_;
  Recycler outputs_;
  std::vector<uintptr_t> regions_;
  std::vector<void*> pointers_;
  std::deque<Lists> lists_;
  size_t depth_ = 0;
};

}  // namespace doppio
