// How a back end that generates kernels sees a plan. Every size is known by then, and every expansion made.
#pragma once

#include "runtime/kernel.h"

namespace doppio {

// Names some bytes, which are written once. Views of a value share its number.
using BufferId = int;
constexpr BufferId kNoBuffer = -1;

struct StepOutline {
  const Node* node = nullptr;  // Null unless the step is fusible: then it only tells what it reads.
  std::vector<Operand> inputs = {};
  std::vector<BufferId> input_buffers = {};  // kNoBuffer if it is omitted or captured.
  Operand output = {};
  BufferId output_buffer = kNoBuffer;
  bool has_kernel = false;
};

// What becomes of one fusible step. It keeps its output, and with an empty kernel it is removed.
struct FusedStep {
  struct Input {
    size_t step;
    size_t position;
  };

  size_t step = 0;
  Kernel kernel = {};
  std::vector<Input> inputs = {};
};

}  // namespace doppio
