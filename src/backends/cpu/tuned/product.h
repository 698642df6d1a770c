// A batch of matrix products, cut into blocks that fit the cache and keep every thread busy.
#pragma once

#include "backends/cpu/tuned/block_grid.h"
#include "backends/cpu/tuned/tuned.h"
#include "core/memory.h"
#include "graph/operators/fused.h"

namespace doppio::cpu::tuned {

constexpr int64_t kFloatBytes = sizeof(float);
constexpr int64_t kLineFloats = kHostAlignment / sizeof(float);

// A matrix's panels are of one width, the least with which it needs no more of them.
int64_t panel_width(int64_t columns);

// The floats in a matrix of this size once it is packed.
int64_t packed_size(int64_t depth, int64_t columns);

// Packs the columns of one panel of `matrix` to their place in `packed`.
void pack_panel(const kernels::Matrix& matrix, int64_t panel, float* packed);

void pack_matrix(const Threads& threads, const kernels::Matrix& matrix, float* packed);

struct ProductSize {
  int64_t batches;
  int64_t rows;
  int64_t columns;
  int64_t depth;
  double row_overlap = 1;      // As BlockCosts has it.
  bool may_be_sparse = false;  // Whether to look for zeros to skip in the left-hand matrix.
};

// The operands of one product of the batch.
struct ProductOperands {
  const float* a;  // Unused if the rows are gathered.
  int64_t a_stride;
  const float* packed_b;
  float* c;
  int64_t c_stride;
  kernels::Epilogue epilogue = {};
};

// Part of a left-hand matrix that is not in memory as one, such as a convolution's patches.
struct RowBlock {
  int64_t batch;
  int64_t first_row;
  int64_t rows;
  int64_t first_depth;
  int64_t depth;
  float* target;
  int64_t stride;
  const float**
      starts;  // Room for the starts of the rows' pieces, if each has at least kLeastPiece elements.
};

// Shorter pieces are better copied together.
constexpr int64_t kLeastPiece = 8;

class Product {
 public:
  using Operands = FunctionRef<ProductOperands(int64_t batch)>;
  // Either writes the rows to the block, and returns no starts, or says where their pieces are.
  using Gather = FunctionRef<kernels::RowPieces(const RowBlock&)>;

  Product(const ProductSize& size, int thread_count);

  const ProductSize& size() const { return size_; }

  // It needs scratch memory if it may be sparse.
  void run(const Threads& threads, Operands operands, std::byte* scratch = nullptr) const;
  size_t scratch_bytes() const;

  // With `gather` writing the rows, to gather_bytes() of scratch memory.
  void run(const Threads& threads, Operands operands, Gather gather, std::byte* scratch) const;
  size_t gather_bytes() const;

 private:
  void run_tasks(const Threads& threads, Operands operands, const Gather* gather, std::byte* scratch) const;
  void run_task(int64_t task, Operands operands, const Gather* gather, float* scratch,
                bool has_weights) const;
  int64_t gather_stride() const;
  int64_t row_floats() const;
  int64_t gather_floats() const;

  ProductSize size_;
  int thread_count_;
  int64_t panel_width_;
  BlockGrid grid_;
  int64_t depth_step_;
  bool reuses_weights_ = false;  // Whether every task reads all of them, and they stay in the cache.
  int64_t sparse_floats_ = 0;    // At the start of each thread's scratch memory; 0 if no zeros are skipped.
};

// The bias, residual and activation of a doppio.Linear or doppio.Conv.
class FusedEpilogue {
 public:
  explicit FusedEpilogue(const Binding& binding)
      : activation_(to_kernel(Activation::read(binding.attributes()))) {}

  // Whether the residual, if any, is laid out as a product with this many elements.
  static bool fits(const Binding& binding, int64_t product_size);

  // For the part of the output that starts at element `offset`, which is in channel `channel`.
  kernels::Epilogue at(const Frame& frame, int64_t offset, int64_t channel) const;

 private:
  kernels::Activation activation_;
};

}  // namespace doppio::cpu::tuned
