#include "serve/inference/batcher.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <condition_variable>
#include <exception>

#include "serve/http/messages.h"

namespace doppio::serve {
namespace {

using std::chrono::milliseconds;

constexpr auto kPollInterval = milliseconds(50);
constexpr auto kStopInterval = milliseconds(1);

// A job overtakes only once its wait, or the run in the main lane, has lasted this long.
constexpr auto kPatience = milliseconds(250);

// A job is allowed so many times what it is expected to take, and at least this long.
constexpr int kTimeMargin = 4;
constexpr auto kLeastAllowance = milliseconds(5);

int size_class_of(const Tensors& inputs) {
  uint64_t size = 0;
  for (const auto& [name, tensor] : inputs) size += tensor.size();
  return static_cast<int>(std::bit_width(size));
}

bool has_loops(const Model& model) {
  const std::vector<const OperatorUse*> uses = model.operators();
  return std::any_of(uses.begin(), uses.end(),
                     [](const OperatorUse* use) { return std::string_view(use->name) == "Loop"; });
}

}  // namespace

// These two live on the caller's stack, and it waits until none of its jobs is in a run.
struct Batcher::Job {
  Caller& caller;
  const Tensors& inputs;
  RowShape shape = RowShape::of(inputs);
  int size_class = size_class_of(inputs);
  Clock::duration tried = {};  // How long it ran before it gave way.
  Tensors outputs = {};
};

struct Batcher::Caller {
  const std::function<bool()>& has_left;
  std::list<Job*> waiting = {};
  Clock::time_point arrival = Clock::now();
  size_t running_count = 0;
  bool is_in_lane = false;
  std::exception_ptr failure = nullptr;
  std::condition_variable woken = {};

  bool wants_turn() const { return !waiting.empty() && !is_in_lane; }
};

Batcher::Batcher(std::unique_ptr<Joiner> joiner, std::chrono::seconds run_timeout)
    : joiner_(std::move(joiner)), run_timeout_(run_timeout), has_loops_(has_loops(model())) {}

Batcher::Counts Batcher::counts() const {
  const std::lock_guard lock(mutex_);
  return counts_;
}

std::vector<Tensors> Batcher::run(const std::vector<Tensors>& inputs, const std::function<bool()>& has_left) {
  Caller caller{has_left};
  std::list<Job> jobs;
  for (const Tensors& set : inputs) caller.waiting.push_back(&jobs.emplace_back(Job{caller, set}));

  Lock lock(mutex_);
  callers_.push_back(&caller);
  while (!caller.waiting.empty() || caller.running_count > 0) {
    if (can_take_main_lane(caller)) {
      run_in_lane(lock, caller, main_lane_);
    } else if (next_in_express_lane() == &caller) {
      run_in_lane(lock, caller, express_lane_);
    } else {
      caller.woken.wait_for(lock, kPollInterval);
    }
    if (!caller.failure && has_left()) caller.failure = std::make_exception_ptr(client_left());
    if (caller.failure) caller.waiting.clear();
  }
  callers_.remove(&caller);
  wake_next();
  lock.unlock();

  if (caller.failure) std::rethrow_exception(caller.failure);
  std::vector<Tensors> outputs;
  for (Job& job : jobs) outputs.push_back(std::move(job.outputs));
  return outputs;
}

// ---- Whose turn it is ----

// A loop's time need not follow from its inputs' size, so each job of such a model gets one short try.
Batcher::Clock::duration Batcher::allowance_of(const Job& job) const {
  if (has_loops_ && job.tried == Clock::duration()) return kLeastAllowance;
  return std::max<Clock::duration>(kLeastAllowance,
                                   kTimeMargin * std::max(job.tried, fastest_[job.size_class]));
}

Batcher::Caller* Batcher::next_in_main_lane() const {
  if (main_lane_ != nullptr) return nullptr;
  const auto next = std::find_if(callers_.begin(), callers_.end(), std::mem_fn(&Caller::wants_turn));
  return next == callers_.end() ? nullptr : *next;
}

// A caller that would be joined to the next one's job runs both, sooner than that one could wake.
bool Batcher::can_take_main_lane(const Caller& caller) const {
  const Caller* next = next_in_main_lane();
  if (next == nullptr || next == &caller || caller.waiting.size() != 1) return next == &caller;
  const RowShape& shape = next->waiting.front()->shape;
  return caller.waiting.front()->shape.fits(shape, joiner_->most_rows() - shape.rows) &&
         joiner_->may_join(shape);
}

Batcher::Caller* Batcher::shortest_waiting() const {
  const auto length = [&](const Caller* caller) {
    return std::pair(allowance_of(*caller->waiting.front()), caller->waiting.front()->size_class);
  };
  Caller* shortest = nullptr;
  for (Caller* caller : callers_) {
    if (caller->wants_turn() && (shortest == nullptr || length(caller) < length(shortest))) shortest = caller;
  }
  return shortest;
}

// Jobs like those in the main lane do not overtake them, since two runs at once take twice the memory.
Batcher::Caller* Batcher::next_in_express_lane() const {
  if (main_lane_ == nullptr || express_lane_ != nullptr) return nullptr;
  Caller* shortest = shortest_waiting();
  if (shortest == nullptr) return nullptr;
  const Clock::time_point now = Clock::now();
  const Clock::duration allowance = allowance_of(*shortest->waiting.front());
  const bool is_much_shorter = now - main_lane_->start > allowance * std::ssize(main_lane_->jobs);
  const bool is_held_up = now - std::min(shortest->arrival, main_lane_->start) > kPatience;
  return is_much_shorter && is_held_up ? shortest : nullptr;
}

void Batcher::wake_next() const {
  for (Caller* next : {next_in_main_lane(), next_in_express_lane()}) {
    if (next != nullptr) next->woken.notify_one();
  }
}

// ---- Running ----

// The caller's first job and those that fit with it, its own first.
std::vector<Batcher::Job*> Batcher::take_jobs(Caller& caller) {
  const RowShape& shape = caller.waiting.front()->shape;
  std::vector<Job*> jobs = {caller.waiting.front()};
  caller.waiting.pop_front();
  int64_t room = joiner_->may_join(shape) ? joiner_->most_rows() - shape.rows : 0;
  const auto take = [&](Job* job) {
    if (!job->shape.fits(shape, room)) return false;
    room -= job->shape.rows;
    jobs.push_back(job);
    return true;
  };
  caller.waiting.remove_if(take);
  for (auto other = callers_.begin(); other != callers_.end() && room > 0; ++other)
    (*other)->waiting.remove_if(take);

  for (Job* job : jobs) ++job->caller.running_count;
  return jobs;
}

void Batcher::run_in_lane(Lock& lock, Caller& caller, const Run*& lane) {
  Run run{take_jobs(caller)};
  if (&lane == &express_lane_) run.allowance = allowance_of(*run.jobs[0]) * std::ssize(run.jobs);
  lane = &run;
  caller.is_in_lane = true;
  lock.unlock();

  std::vector<Tensors> outputs;
  std::exception_ptr failure;
  try {
    outputs = execute(run);
  } catch (...) {
    failure = std::current_exception();
  }

  lock.lock();
  lane = nullptr;
  caller.is_in_lane = false;
  callers_.splice(callers_.end(), callers_, std::find(callers_.begin(), callers_.end(), &caller));
  for (Job* job : run.jobs) {
    --job->caller.running_count;
    job->caller.woken.notify_one();
  }
  if (outputs.empty() && (run.has_given_way || run.jobs.size() > 1)) {
    put_back(run);
  } else {
    finish(run, std::move(outputs), failure);
  }
  wake_next();
}

// Nothing if the jobs cannot be joined after all.
std::vector<Tensors> Batcher::execute(Run& run) const {
  const RunOptions options = {.cancelled = [&] { return must_stop(run); }};
  const Tensors& first = run.jobs[0]->inputs;
  if (run.jobs.size() == 1) return {model().run(first, options)};
  if (!joiner_->can_join(first)) return {};

  std::vector<const Tensors*> parts;
  for (const Job* job : run.jobs) parts.push_back(&job->inputs);
  return joiner_->run(parts, options);
}

// A run in the express lane that outlasts its allowance gives way to a job that is allowed less.
bool Batcher::must_stop(Run& run) const {
  const Clock::time_point now = Clock::now();
  if (now < run.next_look) return false;
  run.next_look = now + kStopInterval;

  const Clock::duration age = now - run.start;
  run.has_timed_out = age > run_timeout_;
  if (!run.has_timed_out && run.allowance && age > *run.allowance) {
    const std::lock_guard lock(mutex_);
    const Caller* shortest = shortest_waiting();
    run.has_given_way =
        shortest != nullptr && allowance_of(*shortest->waiting.front()) * std::ssize(run.jobs) < age;
  }
  return run.has_timed_out || run.has_given_way ||
         std::all_of(run.jobs.begin(), run.jobs.end(), [](const Job* job) { return job->caller.has_left(); });
}

void Batcher::finish(const Run& run, std::vector<Tensors> outputs, const std::exception_ptr& failure) {
  ++counts_.runs;
  counts_.inputs += run.jobs.size();
  if (failure) {
    const std::string late =
        fmt::format("the run took over {} s, the server's --run-timeout", run_timeout_.count());
    run.jobs[0]->caller.failure =
        run.has_timed_out ? std::make_exception_ptr(Refusal(kRunTimedOut, late, "", "run_timeout")) : failure;
    return;
  }

  const Clock::duration each = (Clock::now() - run.start) / std::ssize(run.jobs);
  for (size_t index = 0; index < outputs.size(); ++index) {
    Job& job = *run.jobs[index];
    job.outputs = std::move(outputs[index]);
    Clock::duration& fastest = fastest_[job.size_class];
    if (fastest == Clock::duration() || each < fastest) fastest = each;
  }
}

// One client's bad input must not fail the others', so after a joined run fails each of its jobs runs alone.
void Batcher::put_back(const Run& run) {
  for (auto next = run.jobs.rbegin(); next != run.jobs.rend(); ++next) {
    Job& job = **next;
    if (run.has_given_way) {
      job.tried = (Clock::now() - run.start) / std::ssize(run.jobs);
    } else {
      job.shape.rows = 0;
    }
    job.caller.waiting.push_front(&job);
  }
}

}  // namespace doppio::serve
