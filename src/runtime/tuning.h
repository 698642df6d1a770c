// What is slow to find out about a model on one machine: which variant of each kernel is fastest, and the
// code that was compiled for it. An engine stores it.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "core/fork.h"
#include "runtime/backend.h"

namespace doppio {

class Tuning {
 public:
  struct Choice {
    int variant = 0;
    bool is_size_specific = false;
  };

  struct Findings {
    // By a description of the node, then by the number of elements in its inputs and outputs.
    std::map<std::string, std::map<int64_t, Choice>> choices;
    std::map<std::string, std::string> programs;
  };

  // From now on, a node that has no choice is timed. `progress` is told how far each plan has come.
  void start_timing(std::function<void(double)> progress) { progress_ = std::move(progress); }
  bool is_timing() const { return progress_ != nullptr; }

  // Whether compiling costs nothing in later runs.
  bool is_for_engine() const { return is_timing() || is_adopted_; }

  void report(double fraction) const {
    if (progress_) progress_(fraction);
  }

  // The back end's fastest kernel, as far as is known.
  Kernel bind(const Backend& backend, const Binding& binding);

  // Empty if there is none.
  std::string find_program(const std::string& key) const;

  // Kept only while timing: nothing else would save it.
  void keep_program(const std::string& key, const std::string& program);

  Findings findings() const;
  void adopt(Findings findings);

 private:
  std::optional<int> recall(const std::string& kind, int64_t size) const;

  std::function<void(double)> progress_;
  mutable Mutex mutex_;
  Findings findings_;
  bool is_adopted_ = false;  // Set before any run, so it is read without the lock.
};

}  // namespace doppio
