// Where a model's time goes.
#pragma once

#include <doppio/doppio.hpp>
#include <string>
#include <vector>

#include "formats/json.h"

namespace doppio::cli {

// The steps of one kind in one run.
struct KernelTime {
  std::string op;
  std::string kernel;
  std::string device;
  size_t calls = 0;
  double total_ms = 0;
  std::vector<std::string> reference_nodes = {};  // Those that had no tuned kernel.
};

struct Profile {
  std::vector<KernelTime> kernels;  // The slowest first.
  Json trace;                       // In Chrome's trace event format.

  // Writes the trace, and returns the kernels.
  std::vector<KernelTime> save(const std::string& path) const;
};

// Keeps the steps of the fastest run that it sees: the one that the machine disturbed least.
class Profiler {
 public:
  struct Event {
    std::string node;
    std::string op;
    std::string kernel;
    std::string device;
    std::string shapes;
    double start_us;
    double duration_us;
    bool is_reference;
  };

  // They refer to this.
  RunOptions options();
  void end_run();
  Profile result() const;

 private:
  std::vector<Event> events_;
  std::vector<Event> fastest_;
};

using ObservedRun = std::function<void(const RunOptions&)>;

Profile profile(const ObservedRun& observed_run, size_t runs);

Json to_json(const std::vector<KernelTime>& kernels);
void print_kernels(const std::vector<KernelTime>& kernels);

}  // namespace doppio::cli
