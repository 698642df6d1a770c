// Matrix products, by cuBLASLt.
#pragma once

#include "backends/cuda/bindings.h"

namespace doppio::cuda {

// A handle for the current context, which any number of threads may share.
cublasLtContext* create_blas();

// A row-major matrix, or a batch of them. Strides count elements.
struct Matrix {
  int64_t row_stride = 0;
  int64_t batch_stride = 0;
};

// result [rows, columns] = left [rows, depth] right [depth, columns]
struct GemmShape {
  DType dtype = DType::kFloat32;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;  // Not zero.
  int64_t batches = 1;
  Matrix left = {};
  Matrix right = {};
  Matrix result = {};
  bool is_right_transposed = false;  // Whether it is stored as [columns, depth].
  int64_t offset_step = 0;           // Operands start a multiple of this many elements into their tensors.
  bool has_float_result = false;     // Whether the result is float32, whatever the operands are.
  bool is_left_transposed = false;
};

struct GemmOperands {
  const void* left;
  const void* right;
  void* result;
  void* scratch;
  const void* bias = nullptr;
  const void* residual = nullptr;  // Laid out like the result.
};

class Gemm {
 public:
  static constexpr uint64_t kMostWorkspace = uint64_t{32} << 20;

  // How many of the kernels that cuBLASLt suggests, best first, are worth timing.
  static constexpr int kSuggestions = 8;

  // Takes what it fuses out of `epilogue`; if that leaves something to add, the result is float32. Null if
  // cuBLASLt has no such kernel for the product.
  static std::shared_ptr<const Gemm> plan(const Target& target, const GemmShape& shape, Epilogue& epilogue,
                                          int suggestion = 0);

  virtual ~Gemm() = default;
  virtual size_t scratch_bytes() const = 0;
  virtual bool has_float_result() const = 0;
  virtual void run(CudaStream& stream, const GemmOperands& operands) const = 0;
};

}  // namespace doppio::cuda
