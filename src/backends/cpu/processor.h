// This machine's CPU, and the kernels chosen for it.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace doppio::kernels {
struct Bfloat16Table;
struct BlockTable;
struct IntegerTable;
struct LanguageTable;
struct Table;
struct TrainingTable;
}  // namespace doppio::kernels

namespace doppio::cpu {

struct Processor {
  std::string name;
  std::string features;
  const char* isa;    // The best that the CPU has and DOPPIO_CPU_ISA allows.
  const char* floor;  // What the builder's flags demand of every CPU.
  size_t l2_bytes;    // For each core.
  const kernels::Table* kernels;
  const kernels::IntegerTable* integer_kernels;  // Null without USE_QNNPACK.
  const kernels::LanguageTable* language_kernels;
  const kernels::BlockTable* block_kernels;
  const kernels::TrainingTable* training_kernels;
  const kernels::Bfloat16Table* bfloat16_kernels;
};

// Fails if DOPPIO_CPU_ISA names no instruction set.
const Processor& processor();

// The kernels of each instruction set that this CPU can run, from the baseline up.
std::vector<const kernels::Table*> runnable_kernels();

}  // namespace doppio::cpu
