// OrtRunOptions, and one run of a session.
#pragma once

#include <atomic>

#include "onnxruntime/options.h"
#include "onnxruntime/session.h"

namespace doppio::ort {

struct RunSettings {
  std::atomic<bool> is_terminated = false;
  int log_verbosity = 0;
  int log_level = -1;
  std::string tag;
  Settings settings;
};

// Gathers a run's arguments, which must outlive it.
class Run {
 public:
  Run(const Session& session, size_t input_count, size_t output_count);

  void add_input(const char* name, const Value& value);

  // The result is written into `target` if that is a tensor of numbers. Otherwise it is made in `memory`.
  void add_output(const char* name, const Value* target, const MemoryInfo& memory);

  // One value for each output, which is empty for those that were written in place.
  std::vector<Value> finish(const RunSettings* settings);

 private:
  const Session& session_;
  std::vector<doppio_input> inputs_;
  std::vector<Tensor> strings_;  // The inputs that had to be converted.
  std::vector<const char*> names_;
  std::vector<doppio_tensor*> targets_;
  std::vector<const MemoryInfo*> memories_;
};

// Gives `target` a result of Run::finish().
void store_result(Value& target, Value result);

}  // namespace doppio::ort
