// Continuous batching. There is no thread of its own: a caller that waits for its sequence runs a step for
// all of them, unless another caller is running one already.
#pragma once

#include <future>

#include "core/fork.h"
#include "generate/drafts.h"

namespace doppio::generate {

class Scheduler {
 public:
  // When its last copy goes, the sequence stops and its pages are freed.
  using Handle = std::shared_ptr<Sequence>;

  struct Token {
    int32_t id;
    Finish finish;   // Whether it is the last.
    int64_t reused;  // Prompt tokens that were in the cache.

    DraftCounts drafts;  // The sequence's, so far.

    // If they were asked for. Each is handed over once, and the prompt's with the first token.
    std::optional<Score> score;
    std::vector<Score> prompt_scores;
  };

  struct Activity {
    int64_t running;  // Sequences that hold pages.
    int64_t waiting;
    int64_t pages;
    int64_t held_pages;
    int64_t preemptions;
    DraftCounts drafts;
  };

  explicit Scheduler(const Decoder& decoder, std::unique_ptr<Drafter> drafter = nullptr)
      : decoder_(decoder), drafter_(std::move(drafter)), pools_(pools_for(decoder)) {}

  // Rejects a prompt that is empty, longer than the context or outside the vocabulary.
  Handle submit(Request request);

  // These wait for a sequence's `index`th token, which must come, or for its logits. After a cancellation
  // they can be called again.
  Token token(const Handle& sequence, int64_t index, const RunOptions& options);
  Tensor logits(const Handle& sequence, const RunOptions& options);

  Activity activity() const;

  // Runs `work` in place of a step, so that it has the cache's memory to itself. It must hold the mutex to
  // use the pools, and leave nothing held.
  void between_steps(const RunOptions& options, FunctionRef<void(Pools&, Mutex&)> work);

 private:
  using Lock = std::unique_lock<Mutex>;

  bool is_stepping() const { return stepper_ != 0 && !was_left_behind(stepper_); }
  void join_group(Sequence& sequence) const;
  void end(Sequence& sequence);
  void wait(Lock& lock, const Sequence& sequence, FunctionRef<bool()> is_ready, const RunOptions& options);
  void await_step(Lock& lock, const RunOptions& options) const;
  void run_step(Lock& lock, const Sequence& own, RunOptions options);
  void commit(Sequence& sequence, Work& work, const std::exception_ptr& failure);
  void append(Sequence& sequence, Work& work);
  void retire();

  const Decoder& decoder_;
  std::unique_ptr<Drafter> drafter_;
  mutable Mutex mutex_;
  ThreadNumber stepper_ = 0;
  ThreadNumber next_in_line_ = 0;  // It waits to work between steps, and goes before the next.
  std::shared_future<void>
      step_ended_;              // A condition variable would not survive a fork that it had waiters at.
  bool was_cancelled_ = false;  // The latest step.
  int64_t step_count_ = 0;
  uint64_t sequence_count_ = 0;
  Pools pools_;
  Sequences active_;
  int64_t preemptions_ = 0;
  DraftCounts drafts_;
};

}  // namespace doppio::generate
