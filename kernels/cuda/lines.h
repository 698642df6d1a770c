// How an operand of matrix instructions lies in shared memory: a line for each row, in parts of 16 bytes.
#pragma once

#include "arguments.h"

namespace doppio::cuda {

constexpr int kLineBytes = 128;
constexpr int kPartBytes = 16;
constexpr int kStepBytes = 2 * kPartBytes;  // The depth of one instruction.
constexpr int kStepsInLine = kLineBytes / kStepBytes;
constexpr int kStageAlignment = 8 * kLineBytes;

// Where a part is, such that the same one of eight lines lies in all the banks.
DOPPIO_HOST_AND_DEVICE constexpr int swizzled(int line, int part) {
  return line * kLineBytes + (part ^ line % 8) * kPartBytes;
}

}  // namespace doppio::cuda
