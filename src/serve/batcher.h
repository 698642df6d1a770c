// Dynamic batching. A model runs once at a time, and the inputs that arrive meanwhile are joined for its next
// run, so a request that is alone never waits. As in a language model, a caller that waits runs for everyone.
#pragma once

#include <condition_variable>
#include <doppio/model.hpp>
#include <exception>
#include <list>
#include <mutex>

namespace doppio::serve {

// The name of the dimension that every input and output starts with, if it is `wanted` or, without that, has
// "batch" in it. Otherwise nothing: a dimension that is only dynamic may be time, or mix its rows.
std::string find_batch_axis(const Model& model, const std::string& wanted);

class Batcher {
 public:
  struct Counts {
    uint64_t runs = 0;
    uint64_t inputs = 0;
  };

  // With one row at most, nothing is joined.
  Batcher(Model model, int64_t most_rows) : model_(std::move(model)), most_rows_(most_rows) {}

  const Model& model() const { return model_; }
  Counts counts() const;

  // The outputs for each set of inputs. Only sets with the same names in the same order are joined.
  std::vector<Tensors> run(const std::vector<Tensors>& inputs, const std::function<bool()>& has_left);

 private:
  struct Job;
  using Jobs = std::list<Job*>;

  Jobs take_batch();
  void run_batch(std::unique_lock<std::mutex>& lock);
  bool try_together(const Jobs& batch) noexcept;

  Model model_;
  int64_t most_rows_;
  mutable std::mutex mutex_;
  std::condition_variable run_ended_;
  bool is_running_ = false;
  Jobs waiting_;  // The oldest first.
  Counts counts_;
};

}  // namespace doppio::serve
