#include "generate/scheduler.h"

#include <chrono>

namespace doppio::generate {
namespace {

constexpr auto kPollInterval = std::chrono::milliseconds(50);

void check_images(const Request& request, const Decoder& decoder) {
  int64_t end = 0;
  for (const PromptImage& image : request.images) {
    const int64_t tokens = image.end() - image.first;
    if (image.first < end || image.end() > std::ssize(request.prompt) || image.columns < 1 ||
        image.rows.shape() != Shape{tokens, decoder.dimensions().width}) {
      reject("an image's rows, {}, do not fit the prompt at token {}", describe(image.rows), image.first);
    }
    if (decoder.limits().reads_whole_images && tokens > kMostWholeImageTokens)
      fail(Fault::kLimit, "an image has {} tokens, but the limit is {}", tokens, kMostWholeImageTokens);
    end = image.end();
  }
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
  check_images(request, decoder_);

  auto sequence = std::make_shared<Sequence>(Sequence{std::move(request), {}});
  sequence->tokens = sequence->request.prompt;
  if (const std::optional<int64_t> first = sequence->request.logits_from) {
    if (*first < 0 || *first >= size) reject("a prompt of {} tokens has no token {}", size, *first);
    sequence->logits = Tensor::allocate(DType::kFloat32, {size - *first, decoder_.row_width()});
  }
  Handle handle(sequence.get(), [this, sequence](Sequence*) { end(*sequence); });
  const std::lock_guard lock(mutex_);
  sequence->waiting_since = step_count_;
  join_group(*sequence);
  active_.push_back(std::move(sequence));
  return handle;
}

void Scheduler::join_group(Sequence& sequence) const {
  if (sequence.request.group == 0) return;
  const auto member = std::find_if(active_.rbegin(), active_.rend(), [&](const auto& other) {
    return other->request.group == sequence.request.group;
  });
  if (member != active_.rend()) sequence.group = (*member)->group;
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
  if (!is_stepping()) retire();
}

Scheduler::Activity Scheduler::activity() const {
  const std::lock_guard lock(mutex_);
  const int64_t waiting = std::count_if(active_.begin(), active_.end(),
                                        [](const auto& sequence) { return sequence->pages.empty(); });
  const int64_t pages = decoder_.budget().cache.pages;
  return {std::ssize(active_) - waiting, waiting, pages, pages - pools_.pages.available(), preemptions_};
}

void Scheduler::wait(Lock& lock, const Sequence& sequence, FunctionRef<bool()> is_ready,
                     const RunOptions& options) {
  while (!is_ready()) {
    if (sequence.failure) std::rethrow_exception(sequence.failure);
    if (sequence.is_over) reject("the generation has ended");
    if (is_stepping()) {
      await_step(lock, options);
    } else {
      run_step(lock, sequence, options);
    }
  }
}

void Scheduler::await_step(Lock& lock, const RunOptions& options) const {
  const std::shared_future<void> step_ended = step_ended_;
  lock.unlock();
  if (options.cancelled) {
    step_ended.wait_for(kPollInterval);
    if (options.cancelled()) fail(Fault::kCancelled, "the run was cancelled");
  } else {
    step_ended.wait();
  }
  lock.lock();
}

// A failure of the step belongs to every sequence in it. A cancellation, or an exception from a callback,
// belongs to this caller, and the others repeat the step. That they do only once, or callers that came and
// left in turn could keep any step from ending.
void Scheduler::run_step(Lock& lock, const Sequence& own, RunOptions options) {
  StepPlan plan = plan_step(active_, pools_, decoder_.limits(), step_count_);
  preemptions_ += plan.preemptions;
  if (plan.work.empty()) return;
  const auto is_others = [&](const Sequence* sequence) { return sequence->group != own.group; };
  if (was_cancelled_ && std::any_of(plan.sequences.begin(), plan.sequences.end(), is_others))
    options.cancelled = nullptr;

  std::promise<void> ended;
  step_ended_ = ended.get_future();
  stepper_ = this_thread_number();
  ++step_count_;
  lock.unlock();
  std::exception_ptr failure;
  bool is_shared = false;
  try {
    decoder_.step(plan.work, options);
  } catch (const Error& error) {
    failure = std::current_exception();
    is_shared = error.fault() != Fault::kCancelled;
  } catch (...) {
    failure = std::current_exception();
  }

  lock.lock();
  stepper_ = 0;
  was_cancelled_ = failure && !is_shared;
  ended.set_value();
  for (size_t index = 0; index < plan.work.size(); ++index) {
    Sequence& sequence = *plan.sequences[index];
    if (!failure) commit(sequence, plan.work[index]);
    if (is_shared) sequence.failure = failure;
  }
  retire();
  if (was_cancelled_) std::rethrow_exception(failure);
}

void Scheduler::commit(Sequence& sequence, const Work& work) {
  const int64_t end = std::ssize(work.tokens);
  sequence.keep(end, pools_);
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
    sequence.waiting_since = step_count_;
    if (sequence.size() > decoder_.budget().cache.context) sequence.finish = Finish::kContextFull;
    if (sequence.generated() == request.max_tokens) sequence.finish = Finish::kMaxTokens;
    if (request.is_end && request.is_end(work.sampled)) sequence.finish = Finish::kEndToken;
  }
}

void Scheduler::retire() {
  active_.remove_if([&](const std::shared_ptr<Sequence>& sequence) {
    sequence->is_over |= sequence->finish != Finish::kNot || sequence->failure != nullptr;
    if (sequence->is_over) sequence->release(pools_);
    return sequence->is_over;
  });
}

}  // namespace doppio::generate
