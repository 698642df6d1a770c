// Where a model's time goes.
#pragma once

#include <doppio/doppio.hpp>
#include <string>
#include <vector>

#include "cli/json.h"

namespace doppio::cli {

// The steps of one kind in one run.
struct KernelTime {
  std::string op;
  std::string kernel;
  std::string device;
  size_t calls = 0;
  double total_ms = 0;
};

struct Profile {
  std::vector<KernelTime> kernels;  // The slowest first.
  Json trace;                       // In Chrome's trace event format.
};

// Observes `runs` runs, and reports the fastest: the one that the machine disturbed least.
Profile profile(const Model& model, const Tensors& inputs, size_t runs);

}  // namespace doppio::cli
