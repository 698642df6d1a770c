// Writes a kernel for each chain of element-wise, movement and reduction steps in a plan, so that what passes
// between them stays in registers. CUDA and OpenCL share it.
#pragma once

#include "runtime/fusion.h"

namespace doppio::generator {

// What differs between the two. The prelude defines:
//
//   i64, u64, Address          types; an Address has 64 bits
//   GLOBAL, SHARED, FUNCTION   qualifiers of tensors, of a block's memory and of functions
//   THREAD, BLOCK, BARRIER
//   TENSOR(n), COMPLAIN(kind, index, extent, name)   which is an expression
//   multiply_high(u32, u32), from_bits(u32), to_bits(float), from_f16(u16), to_f16(float)
//   SHUFFLE(value, distance)   if there are warps
struct Dialect {
  const char* prelude;

  // The kernel's name is "generated", and it has a parameter `Arguments arguments`.
  std::string (*declare)(size_t tensor_count, int threads);

  const char* prologue;
  int warp_size;  // One if threads cannot exchange registers.
  int most_threads;
  int64_t busy_threads;  // About as many as fill the device.
};

// What the complaint's `kind` is.
enum Grievance : int { kNoGrievance, kIndexOutOfRange, kDivisionByZero };

[[noreturn]] inline void reject_data(Grievance kind, const char* node, int64_t index, int64_t extent) {
  if (kind == kDivisionByZero) reject("{}: integer division by zero", node);
  reject("{}: index {} is out of range for an axis of {}", node, index, extent);
}

// One launch. Its Arguments are an Address for each tensor, for the complaint and for the names, and then
// the numbers.
struct Program {
  std::string source;
  std::vector<uint32_t> numbers;
  int64_t blocks;
  int threads;
};

constexpr size_t kMostTensors = 32;
constexpr size_t kMostNumbers = 512;

struct Fusion {
  FusedStep step;  // Its kernel lacks only `run`.
  std::vector<Program>
      programs;       // None if the step is removed. Their tensors: the inputs, the output, the scratch.
  std::string names;  // Of the nodes that may complain, each with a zero after it.
};

// Whether a step can be generated. If so, the inputs that are read now are added to `captured`.
bool can_generate(const Binding& binding, unsigned& captured);

// A step that has a kernel, and no neighbour to merge with, keeps it unless it has this many elements.
std::vector<Fusion> fuse(std::span<const StepOutline> steps, const Dialect& dialect, int64_t least_alone);

}  // namespace doppio::generator
