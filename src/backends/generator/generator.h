// Builds a kernel for each chain of element-wise, movement and reduction steps in a plan, so that what passes
// between them stays in registers. CUDA, OpenCL and Vulkan share it, and each prints the result.
#pragma once

#include "backends/generator/source.h"
#include "runtime/fusion.h"

namespace doppio::generator {

// What the layout of a kernel's threads depends on.
struct Machine {
  int warp_size;  // One if threads cannot exchange registers.
  int most_threads;
  int64_t busy_threads;  // About as many as fill the device.
};

// What a kernel leaves in memory when it meets bad data. The first to do so wins.
struct Report {
  DataError error;
  int64_t index;
  int64_t extent;
  uint64_t node;  // The address of its name, on the host.

  // Rejects the run, unless there is no error.
  void raise() const;
};

// One launch. It takes an address for each tensor, for the report and for the names, and then the numbers.
struct Program {
  std::vector<Statement> body;
  size_t tensor_count;
  std::vector<uint32_t> numbers;
  int64_t blocks;
  int threads;
};

constexpr size_t kMostTensors = 32;
constexpr size_t kMostNumbers = 512;

struct Fusion {
  FusedStep step;  // Its kernel lacks only `run`.

  // None if the step is removed. Their tensors: the inputs, the output, the scratch.
  std::vector<Program> programs;
  std::string names;  // Of the nodes that may report, each with a zero after it.
  double terms = 0;   // About how many elements it computes, those of its loops included.
};

// Whether a step can be generated. If so, the inputs that are read now are added to `captured`.
bool can_generate(const Binding& binding, unsigned& captured);

// A step that has a kernel, and no neighbour to merge with, keeps it unless it has this many elements.
std::vector<Fusion> fuse(std::span<const StepOutline> steps, const Machine& machine, int64_t least_alone);

}  // namespace doppio::generator
