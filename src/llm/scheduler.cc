#include "llm/scheduler.h"

#include <chrono>

namespace doppio::llm {

struct Sequence {
  Request request;
  std::vector<int32_t> tokens;  // The prompt, and what was generated.
  std::vector<PagePool::Page> pages = {};
  int64_t cached = 0;
  int64_t reused = 0;
  Tensor logits = {};
  Finish finish = Finish::kNot;
  bool is_over = false;
  std::exception_ptr failure = nullptr;

  int64_t size() const { return std::ssize(tokens); }
  int64_t generated() const { return size() - std::ssize(request.prompt); }
  bool is_decoding() const { return !pages.empty() && generated() > 0 && cached == size() - 1; }

  // The first token whose logits are wanted, and which so cannot come from the cache.
  int64_t first_wanted() const { return request.logits_from.value_or(size() - 1); }

  PagePool::Tokens page_tokens(int64_t page) const {
    return PagePool::Tokens(&tokens[page * kPageSize], kPageSize);
  }
  PagePool::Page page_before(int64_t page) const { return page > 0 ? pages[page - 1] : PagePool::kNone; }
};

namespace {

constexpr auto kPollInterval = std::chrono::milliseconds(50);

// A number in [0,1) that depends only on the seed and the token's place, so neither batching nor a repeated
// step changes a text. It is the SplitMix64 generator.
float draw(uint64_t seed, int64_t index) {
  uint64_t bits = seed + (index + 1) * 0x9E3779B97F4A7C15;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return static_cast<float>((bits ^ bits >> 31) >> 40) * 0x1p-24F;
}

// As much of a sequence as there is room for.
Work take_work(Sequence& sequence, StepLimits& room) {
  const Request& request = sequence.request;
  const int64_t first_row = std::max(sequence.first_wanted(), sequence.cached);
  const int64_t end = std::min({sequence.size(), sequence.cached + room.tokens, first_row + room.rows});
  Work work{std::span(sequence.tokens).first(end), sequence.cached, sequence.pages};
  if (request.logits_from && end > first_row) {
    work.logit_rows = end - first_row;
    work.logits =
        sequence.logits.data<float>() + (first_row - *request.logits_from) * sequence.logits.shape()[1];
  } else if (end > first_row) {
    work.sample = request.sampling;
    work.sample->draw = draw(request.seed, sequence.generated());
    work.penalty_window =
        std::min(request.penalty_window, request.spares_prompt ? sequence.generated() : sequence.size());
  }
  room.tokens -= end - sequence.cached;
  room.rows -= std::max<int64_t>(work.rows(), 1);
  return work;
}

}  // namespace

Scheduler::Handle Scheduler::submit(Request request) {
  const int64_t size = std::ssize(request.prompt);
  const int64_t context = decoder_.budget().cache.context;
  const int64_t vocabulary = decoder_.dimensions().vocabulary;
  if (size == 0) reject("the prompt is empty");
  if (size > context)
    fail(Fault::kLimit, "the prompt has {} tokens, but the context holds {}", size, context);
  for (const int32_t token : request.prompt) {
    if (token < 0 || token >= vocabulary)
      reject("there is no token {} in a vocabulary of {}", token, vocabulary);
  }

  auto sequence = std::make_shared<Sequence>(Sequence{std::move(request), {}});
  sequence->tokens = sequence->request.prompt;
  if (const std::optional<int64_t> first = sequence->request.logits_from) {
    if (*first < 0 || *first >= size) reject("a prompt of {} tokens has no token {}", size, *first);
    sequence->logits = Tensor::allocate(DType::kFloat32, {size - *first, vocabulary});
  }
  Handle handle(sequence.get(), [this, sequence](Sequence*) { end(*sequence); });
  const std::lock_guard lock(mutex_);
  active_.push_back(std::move(sequence));
  return handle;
}

Scheduler::Token Scheduler::token(const Handle& sequence, int64_t index, const RunOptions& options) {
  std::unique_lock lock(mutex_);
  wait(
      lock, *sequence, [&] { return sequence->generated() > index; }, options);
  const bool is_latest = index + 1 == sequence->generated();
  return {sequence->tokens[sequence->request.prompt.size() + index],
          is_latest ? sequence->finish : Finish::kNot, sequence->reused};
}

Tensor Scheduler::logits(const Handle& sequence, const RunOptions& options) {
  std::unique_lock lock(mutex_);
  wait(
      lock, *sequence, [&] { return sequence->finish != Finish::kNot; }, options);
  return sequence->logits;
}

void Scheduler::end(Sequence& sequence) {
  const std::lock_guard lock(mutex_);
  sequence.is_over = true;
  if (!is_stepping_) retire();
}

Scheduler::Activity Scheduler::activity() const {
  const std::lock_guard lock(mutex_);
  const int64_t waiting = std::count_if(active_.begin(), active_.end(),
                                        [](const auto& sequence) { return sequence->pages.empty(); });
  const int64_t pages = decoder_.budget().cache.pages;
  return {std::ssize(active_) - waiting, waiting, pages, pages - pool_.available(), preemptions_};
}

void Scheduler::wait(std::unique_lock<std::mutex>& lock, const Sequence& sequence,
                     FunctionRef<bool()> is_ready, const RunOptions& options) {
  while (!is_ready()) {
    if (sequence.failure) std::rethrow_exception(sequence.failure);
    if (sequence.is_over) reject("the generation has ended");
    if (!is_stepping_) {
      run_step(lock, options);
    } else if (!options.cancelled) {
      step_ended_.wait(lock);
    } else {
      step_ended_.wait_for(lock, kPollInterval);
      lock.unlock();
      if (options.cancelled()) fail(Fault::kCancelled, "the run was cancelled");
      lock.lock();
    }
  }
}

// A failure of the step belongs to every sequence in it. A cancellation, or an exception from a callback,
// belongs to this caller, and the others repeat the step.
void Scheduler::run_step(std::unique_lock<std::mutex>& lock, const RunOptions& options) {
  Batch batch = plan_step();
  is_stepping_ = true;
  lock.unlock();
  std::exception_ptr failure;
  bool is_shared = false;
  try {
    decoder_.step(batch.work, options);
  } catch (const Error& error) {
    failure = std::current_exception();
    is_shared = error.fault() != Fault::kCancelled;
  } catch (...) {
    failure = std::current_exception();
  }

  lock.lock();
  is_stepping_ = false;
  step_ended_.notify_all();
  for (size_t index = 0; index < batch.work.size(); ++index) {
    Sequence& sequence = *batch.sequences[index];
    if (!failure) commit(sequence, batch.work[index]);
    if (is_shared) sequence.failure = failure;
  }
  retire();
  if (failure && !is_shared) std::rethrow_exception(failure);
}

// Sequences that are generating go first, so a long prompt delays them by one chunk and not by its length.
Scheduler::Batch Scheduler::plan_step() {
  Batch batch{{}, {}, decoder_.limits()};
  const auto has_room = [&] { return batch.room.tokens > 0 && batch.room.rows > 0; };
  const auto add = [&](const std::shared_ptr<Sequence>& sequence) {
    batch.sequences.push_back(sequence);
    batch.work.push_back(take_work(*sequence, batch.room));
  };
  for (const auto& sequence : active_) {
    if (has_room() && sequence->is_decoding() && grow(*sequence)) add(sequence);
  }
  for (const auto& sequence : active_) {
    if (sequence->is_decoding()) continue;
    // Nothing overtakes a sequence that waits for pages, so it cannot starve.
    if (!has_room() || (sequence->pages.empty() && !admit(*sequence))) break;
    add(sequence);
  }
  return batch;
}

// Gives a sequence the pages for every token that it has, or none.
bool Scheduler::admit(Sequence& sequence) {
  for (int64_t index = 0; index < sequence.first_wanted() / kPageSize; ++index) {
    const PagePool::Page page = pool_.share(sequence.page_before(index), sequence.page_tokens(index));
    if (page == PagePool::kNone) break;
    sequence.pages.push_back(page);
  }
  sequence.cached = std::ssize(sequence.pages) * kPageSize;
  const int64_t missing = ceil_div(sequence.size(), kPageSize) - std::ssize(sequence.pages);
  if (missing > pool_.available()) {
    evict(sequence);
    return false;
  }
  for (int64_t index = 0; index < missing; ++index) sequence.pages.push_back(pool_.take());
  if (sequence.generated() == 0) sequence.reused = sequence.cached;
  return true;
}

// Finds room for one more token, at the cost of the youngest sequences. They are computed again later, from
// whichever of their pages are still there. The pool holds a whole context, so the oldest always gets on.
bool Scheduler::grow(Sequence& sequence) {
  if (sequence.size() <= std::ssize(sequence.pages) * kPageSize) return true;
  for (auto victim = active_.rbegin(); pool_.available() == 0; ++victim) {
    if ((*victim)->pages.empty()) continue;
    evict(**victim);
    ++preemptions_;
    if (victim->get() == &sequence) return false;
  }
  sequence.pages.push_back(pool_.take());
  return true;
}

void Scheduler::commit(Sequence& sequence, const Work& work) {
  const int64_t end = std::ssize(work.tokens);
  for (int64_t index = sequence.cached / kPageSize; index < end / kPageSize; ++index) {
    pool_.remember(sequence.pages[index], sequence.page_before(index), sequence.page_tokens(index));
  }
  sequence.cached = end;
  if (end < sequence.size()) return;

  const Request& request = sequence.request;
  if (request.logits_from) {
    sequence.finish = Finish::kMaxTokens;
  } else if (work.sampled < 0) {
    sequence.failure = std::make_exception_ptr(
        Error(Fault::kInvalidFile,
              text("the logits after token {} are not finite: the weights may be damaged", end)));
  } else {
    sequence.tokens.push_back(work.sampled);
    if (sequence.size() > decoder_.budget().cache.context) sequence.finish = Finish::kContextFull;
    if (sequence.generated() == request.max_tokens) sequence.finish = Finish::kMaxTokens;
    if (request.is_end && request.is_end(work.sampled)) sequence.finish = Finish::kEndToken;
  }
}

// The last pages go first, so they are also the first to be reused: a prefix is worth more than its end.
void Scheduler::evict(Sequence& sequence) {
  std::for_each(sequence.pages.rbegin(), sequence.pages.rend(),
                [&](PagePool::Page page) { pool_.release(page); });
  sequence.pages.clear();
  sequence.cached = 0;
}

void Scheduler::retire() {
  active_.remove_if([&](const std::shared_ptr<Sequence>& sequence) {
    sequence->is_over |= sequence->finish != Finish::kNot || sequence->failure != nullptr;
    if (sequence->is_over) evict(*sequence);
    return sequence->is_over;
  });
}

}  // namespace doppio::llm
