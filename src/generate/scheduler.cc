#include "generate/scheduler.h"

#include <chrono>
#include <cmath>
#include <thread>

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

void check_token(int32_t token, const Decoder& decoder) {
  const int64_t vocabulary = decoder.dimensions().vocabulary;
  if (token < 0 || token >= vocabulary)
    reject("there is no token {} in a vocabulary of {}", token, vocabulary);
}

// Leaves one for each token.
void merge_biases(std::vector<Bias>& biases, const Decoder& decoder) {
  std::map<int32_t, float> sums;
  for (const Bias& bias : biases) {
    check_token(bias.token, decoder);
    if (!((sums[bias.token] += bias.value) < INFINITY))
      reject("the bias of token {} must be a number or minus infinity, not {}", bias.token, sums[bias.token]);
  }
  biases.clear();
  for (const auto& [token, value] : sums) biases.push_back({token, value});
}

// A sample after the first had no mask. It counts only if the mask would not have changed it.
bool holds_under(std::span<const uint32_t> allowed, int32_t token, const Request& request) {
  if (allowed.empty()) return true;
  const int64_t word = token / Sample::kTokensInWord;
  return !(request.sampling.temperature > 0) && word < std::ssize(allowed) &&
         (allowed[word] >> token % Sample::kTokensInWord & 1) != 0;
}

// Tells the constraint of the samples that count, and drops the others.
void advance_constraint(const Request& request, Work& work) {
  size_t count = 0;
  for (const int32_t token : work.sampled) {
    if (count > 0 && (token < 0 || !holds_under(request.constraint->allowed(), token, request))) break;
    ++count;
    if (token < 0 || (request.is_end && request.is_end(token))) break;
    request.constraint->accept(token);
  }
  work.sampled.resize(count);
}

// Runs a step under its sequences' constraints. Gives each sequence's own failure, if it has one.
std::vector<std::exception_ptr> run_constrained(const Decoder& decoder, StepPlan& plan,
                                                const RunOptions& options) {
  std::vector<std::exception_ptr> failures(plan.work.size());
  const auto for_each_constraint = [&](FunctionRef<void(const Request&, Work&)> visit) {
    for (size_t index = 0; index < plan.work.size(); ++index) {
      const Request& request = plan.sequences[index]->request;
      if (!request.constraint || plan.work[index].samples.empty() || failures[index]) continue;
      try {
        visit(request, plan.work[index]);
      } catch (...) {
        failures[index] = std::current_exception();
      }
    }
  };
  for_each_constraint(
      [](const Request& request, Work& work) { work.allowed = request.constraint->allowed(); });
  decoder.step(plan.work, options);
  for_each_constraint([](const Request& request, Work& work) { advance_constraint(request, work); });
  return failures;
}

std::exception_ptr find_unusable_logits(const Work& work) {
  const bool has_no_token = std::ranges::count(work.sampled, -1) != 0;
  if (has_no_token && (!work.allowed.empty() || !work.biases.empty())) {
    return std::make_exception_ptr(Error(
        Fault::kInvalidArgument,
        text("no token can follow token {}: the constraint and the biases leave none with a finite logit",
             work.tokens.size())));
  }
  const auto is_nan = [](const Score& score) { return std::isnan(score.own.value); };
  if (!has_no_token && std::ranges::none_of(work.scores, is_nan)) return nullptr;
  return std::make_exception_ptr(Error(
      Fault::kInvalidFile,
      text("the logits after token {} are not finite: the weights may be damaged", work.tokens.size())));
}

}  // namespace

Scheduler::Handle Scheduler::submit(Request request) {
  const int64_t size = std::ssize(request.prompt);
  const int64_t context = decoder_.budget().cache.context;
  if (size == 0) reject("the prompt is empty");
  if (size > context)
    fail(Fault::kLimit, "the prompt has {} tokens, but the context holds {}", size, context);
  for (const int32_t token : request.prompt) check_token(token, decoder_);
  merge_biases(request.biases, decoder_);
  if (request.top_count > kMostTopLogprobs)
    fail(Fault::kLimit, "a score can list at most {} tokens, not {}", kMostTopLogprobs, request.top_count);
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
  sequence->number = ++sequence_count_;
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
          is_latest ? sequence->finish : Finish::kNot,
          sequence->reused,
          sequence->drafts,
          sequence->request.scores_tokens ? std::optional(std::move(sequence->scores[index])) : std::nullopt,
          std::exchange(sequence->prompt_scores, {})};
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
  return {std::ssize(active_) - waiting,    waiting,      pages,
          pages - pools_.pages.available(), preemptions_, drafts_};
}

void Scheduler::between_steps(const RunOptions& options, FunctionRef<void(Pools&, Mutex&)> work) {
  Lock lock(mutex_);
  try {
    while (is_stepping()) {
      next_in_line_ = this_thread_number();
      await_step(lock, options);
    }
  } catch (...) {
    lock.lock();
    next_in_line_ = 0;
    throw;
  }
  next_in_line_ = 0;

  std::promise<void> ended;
  step_ended_ = ended.get_future();
  stepper_ = this_thread_number();
  lock.unlock();
  std::exception_ptr failure;
  try {
    work(pools_, mutex_);
  } catch (...) {
    failure = std::current_exception();
  }
  lock.lock();
  stepper_ = 0;
  ended.set_value();
  retire();
  if (failure) std::rethrow_exception(failure);
}

void Scheduler::wait(Lock& lock, const Sequence& sequence, FunctionRef<bool()> is_ready,
                     const RunOptions& options) {
  while (!is_ready()) {
    if (sequence.failure) std::rethrow_exception(sequence.failure);
    if (sequence.is_over) reject("the generation has ended");
    if (is_stepping()) {
      await_step(lock, options);
    } else if (next_in_line_ != 0 && !was_left_behind(next_in_line_)) {
      lock.unlock();
      std::this_thread::yield();
      lock.lock();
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
  std::vector<std::exception_ptr> own_failures;
  bool is_shared = false;
  try {
    if (drafter_) drafter_->add_drafts(plan, options);
    own_failures = run_constrained(decoder_, plan, options);
  } catch (const Error& error) {
    failure = std::current_exception();
    is_shared = error.fault() != Fault::kCancelled;
  } catch (...) {
    failure = std::current_exception();
  }

  lock.lock();
  stepper_ = 0;
  const bool is_cancelled = was_cancelled_ = failure && !is_shared;
  for (size_t index = 0; index < plan.work.size(); ++index) {
    Sequence& sequence = *plan.sequences[index];
    if (!failure) commit(sequence, plan.work[index], own_failures[index]);
    if (is_shared) sequence.failure = failure;
  }
  retire();
  // Waking hundreds of callers takes a while, in which the first of them can start the next step.
  lock.unlock();
  ended.set_value();
  lock.lock();
  if (is_cancelled) std::rethrow_exception(failure);
}

void Scheduler::commit(Sequence& sequence, Work& work, const std::exception_ptr& failure) {
  sequence.failure = failure ? failure : find_unusable_logits(work);
  if (sequence.failure) return;

  const int64_t prompt_rows =
      work.logits != nullptr ? 0 : std::max<int64_t>(work.logit_rows - std::ssize(work.samples), 0);
  const auto own_scores = work.scores.begin() + prompt_rows;
  std::move(work.scores.begin(), own_scores, std::back_inserter(sequence.prompt_scores));
  work.scores.erase(work.scores.begin(), own_scores);
  append(sequence, work);

  // A recurrent layer's new state is of no use if it has read a wrong token.
  const int64_t end = std::ssize(work.tokens);
  const int64_t right_end = work.samples.empty() ? end : sequence.size() - 1;
  if (right_end == end || !pools_.slots.is_needed()) sequence.keep(right_end, pools_);
  if (sequence.request.logits_from && end == sequence.size()) sequence.finish = Finish::kMaxTokens;
}

void Scheduler::append(Sequence& sequence, Work& work) {
  if (work.samples.empty()) return;
  const Request& request = sequence.request;
  int64_t count = 0;
  for (; count < std::ssize(work.sampled) && sequence.finish == Finish::kNot; ++count) {
    const int32_t token = sequence.tokens.emplace_back(work.sampled[count]);
    if (request.scores_tokens) sequence.scores.push_back(std::move(work.scores[count]));
    if (sequence.size() > decoder_.budget().cache.context) sequence.finish = Finish::kContextFull;
    if (sequence.generated() == request.max_tokens) sequence.finish = Finish::kMaxTokens;
    if (request.is_end && request.is_end(token)) sequence.finish = Finish::kEndToken;
  }
  sequence.waiting_since = step_count_;
  if (sequence.head_guess) sequence.head_rate.learn(*sequence.head_guess == work.sampled[0]);
  const bool has_guess = !work.guesses.empty() && work.guesses[count - 1] >= 0;
  sequence.head_guess = has_guess ? std::optional(work.guesses[count - 1]) : std::nullopt;
  sequence.was_masked = !work.allowed.empty();
  for (DraftCounts* counts : {&sequence.drafts, &drafts_}) {
    counts->drafted += std::ssize(work.samples) - 1;
    counts->accepted += count - 1;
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
