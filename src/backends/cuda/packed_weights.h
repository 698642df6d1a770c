// Weights on a GPU, in the tiles of kernels/cuda/language_arguments.h.
#pragma once

#include "backends/cuda/bindings.h"
#include "core/encoding.h"
#include "kernels/cuda/language_arguments.h"

namespace doppio::cuda {

struct PackedWeight {
  std::shared_ptr<std::byte> memory;
  PackedMatrix matrix;  // Its scale is one.
};

// Of float16 weights, without their addresses.
PackedMatrix describe_halves(const Target& target, int64_t rows, int64_t depth);

// What such a matrix takes of the GPU's memory.
uint64_t packed_bytes(const Target& target, Encoding encoding, int64_t rows, int64_t depth);

// Constant input `index`, which is rows of blocks. Every operator that reads it shares the result. Unless the
// target is exact, float32 weights are rounded to float16.
std::shared_ptr<const PackedWeight> pack_blocks(const Target& target, const Binding& binding, size_t index,
                                                Encoding encoding);

struct StackedMatrices {
  int64_t count;
  Encoding encoding;
  FunctionRef<Tensor(int64_t)> rows_of;
};

// The same for matrices of one shape, which are derived from input `index`. Each starts a tile of rows, and
// the result has the first one's size.
std::shared_ptr<const PackedWeight> pack_stack(const Target& target, const Binding& binding, size_t index,
                                               const StackedMatrices& stack);

// The inputs of com.microsoft.MatMulNBits.
struct NBits {
  enum Input : size_t { kX, kCodes, kScales, kZeroPoints, kGroups, kBias };
};

// Its weights, which have four bits in blocks of whole runs. The scales are rounded to float16.
std::shared_ptr<const PackedWeight> pack_n_bits(const Target& target, const Binding& binding);

}  // namespace doppio::cuda
