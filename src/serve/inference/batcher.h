// Whose turn it is to run an ONNX model. Requests take turns in the main lane, and those that wait meanwhile
// are joined for its next run, so a request that is alone never waits. While that lane is held up by a long
// run, jobs that should be much shorter run beside it in the express lane.
#pragma once

#include <array>
#include <chrono>
#include <list>
#include <optional>

#include "serve/inference/joiner.h"

namespace doppio::serve {

class Batcher {
 public:
  struct Counts {
    uint64_t runs = 0;
    uint64_t inputs = 0;
  };

  Batcher(std::unique_ptr<Joiner> joiner, std::chrono::seconds run_timeout);

  const Model& model() const { return joiner_->model(); }
  Joiner& joiner() const { return *joiner_; }
  Counts counts() const;

  // The outputs for each set of inputs, which are in the model's order. A run is on the thread of a caller
  // that has a job in it, so no caller is caught in another's long run.
  std::vector<Tensors> run(const std::vector<Tensors>& inputs, const std::function<bool()>& has_left);

 private:
  using Clock = std::chrono::steady_clock;
  using Lock = std::unique_lock<std::mutex>;
  struct Job;
  struct Caller;

  struct Run {
    std::vector<Job*> jobs;
    Clock::time_point start = Clock::now();
    Clock::time_point next_look = start;
    std::optional<Clock::duration> allowance = {};  // In the express lane.
    bool has_given_way = false;
    bool has_timed_out = false;
  };

  Clock::duration allowance_of(const Job& job) const;
  Caller* next_in_main_lane() const;
  bool can_take_main_lane(const Caller& caller) const;
  Caller* shortest_waiting() const;
  Caller* next_in_express_lane() const;
  void wake_next() const;

  std::vector<Job*> take_jobs(Caller& caller);
  void run_in_lane(Lock& lock, Caller& caller, const Run*& lane);
  std::vector<Tensors> execute(Run& run) const;
  bool must_stop(Run& run) const;
  void finish(const Run& run, std::vector<Tensors> outputs, const std::exception_ptr& failure);
  void put_back(const Run& run);

  std::unique_ptr<Joiner> joiner_;
  std::chrono::seconds run_timeout_;
  bool has_loops_;

  mutable std::mutex mutex_;
  std::list<Caller*> callers_;  // The one that has waited longest for a turn is first.
  const Run* main_lane_ = nullptr;
  const Run* express_lane_ = nullptr;
  std::array<Clock::duration, 65> fastest_ = {};  // For a job, by the bits in its size; zero if unknown.
  Counts counts_;
};

}  // namespace doppio::serve
