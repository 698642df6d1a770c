// Continuous batching. There is no thread of its own: a caller that waits for its sequence runs a step for
// all of them, unless another caller is running one already.
#pragma once

#include <condition_variable>
#include <exception>
#include <list>

#include "llm/decoder.h"

namespace doppio::llm {

// The numbers are doppio_finish's.
enum class Finish { kNot, kEndToken, kStopString, kMaxTokens, kContextFull };

struct Request {
  std::vector<int32_t> prompt;
  int64_t max_tokens = 0;  // Zero for as many as fit.
  Sample sampling = {};    // But for its draw.
  int64_t penalty_window = 0;
  uint64_t seed = 0;
  bool spares_prompt = false;  // From the penalties.
  std::function<bool(int32_t)> is_end = nullptr;

  // If given, nothing is generated, and the result is the logits of the prompt's tokens from this one on.
  std::optional<int64_t> logits_from = {};
};

struct Sequence;

class Scheduler {
 public:
  // When its last copy goes, the sequence stops and its pages are freed.
  using Handle = std::shared_ptr<Sequence>;

  struct Token {
    int32_t id;
    Finish finish;   // Whether it is the last.
    int64_t reused;  // Prompt tokens that were in the cache.
  };

  struct Activity {
    int64_t running;  // Sequences that hold pages.
    int64_t waiting;
    int64_t pages;
    int64_t held_pages;
    int64_t preemptions;
  };

  explicit Scheduler(const Decoder& decoder) : decoder_(decoder), pool_(decoder.budget().cache.pages) {}

  // Rejects a prompt that is empty, longer than the context or outside the vocabulary.
  Handle submit(Request request);

  // These wait for a sequence's `index`th token, which must come, or for its logits. After a cancellation
  // they can be called again.
  Token token(const Handle& sequence, int64_t index, const RunOptions& options);
  Tensor logits(const Handle& sequence, const RunOptions& options);

  Activity activity() const;

 private:
  struct Batch {
    std::vector<std::shared_ptr<Sequence>> sequences;
    std::vector<Work> work;
    StepLimits room;
  };

  void end(Sequence& sequence);
  void wait(std::unique_lock<std::mutex>& lock, const Sequence& sequence, FunctionRef<bool()> is_ready,
            const RunOptions& options);
  void run_step(std::unique_lock<std::mutex>& lock, const RunOptions& options);
  Batch plan_step();
  bool admit(Sequence& sequence);
  bool grow(Sequence& sequence);
  void commit(Sequence& sequence, const Work& work);
  void evict(Sequence& sequence);
  void retire();

  const Decoder& decoder_;
  mutable std::mutex mutex_;
  std::condition_variable step_ended_;
  bool is_stepping_ = false;
  PagePool pool_;
  std::list<std::shared_ptr<Sequence>> active_;  // The oldest first.
  int64_t preemptions_ = 0;
};

}  // namespace doppio::llm
