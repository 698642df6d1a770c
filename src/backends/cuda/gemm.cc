// cuBLASLt's matrices are column-major, so it is asked for result^T = right^T left^T: our `right` is its A.
#include "backends/cuda/gemm.h"

#include <cublasLt.h>

#include <numeric>

namespace doppio::cuda {
namespace {

// What NVIDIA recommends for its newest kernels. A plan's arena only grows by what the chosen one uses.
constexpr int64_t kTensorAlignment = 256;

void check(cublasStatus_t status, const char* action) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  const Fault fault = status == CUBLAS_STATUS_ALLOC_FAILED ? Fault::kLimit : Fault::kDevice;
  fail(fault, "cuBLASLt could not {}: {}", action, cublasLtGetStatusString(status));
}

// `setter` is one of cublasLt...SetAttribute.
template <typename Setter, typename Object, typename Name, typename Value>
void set(Setter setter, Object& object, Name name, const Value& value) {
  check(setter(&object, name, &value, sizeof value), "describe a product");
}

cudaDataType data_type_of(DType dtype) {
  if (dtype == DType::kFloat32) return CUDA_R_32F;
  return dtype == DType::kFloat16 ? CUDA_R_16F : CUDA_R_16BF;
}

class LtGemm final : public Gemm {
 public:
  LtGemm(const Target& target, const GemmShape& shape, const Epilogue& epilogue)
      : handle_(target.gpu.blas()),
        shape_(shape),
        epilogue_(epilogue),
        uses_tf32_(target.allows_tf32 && shape.dtype == DType::kFloat32) {
    if (shape.is_right_transposed) {
      describe_matrix(right_, shape.right, shape.columns, shape.depth);
    } else {
      describe_matrix(right_, shape.right, shape.depth, shape.columns);
    }
    if (shape.is_left_transposed) {
      describe_matrix(left_, shape.left, shape.depth, shape.rows);
    } else {
      describe_matrix(left_, shape.left, shape.rows, shape.depth);
    }
    describe_matrix(result_, shape.result, shape.rows, shape.columns, shape.has_float_result);
  }

  bool choose_algorithm(int suggestion) {
    cublasLtMatmulPreferenceOpaque_t preference;
    check(cublasLtMatmulPreferenceInit(&preference), "describe a product");
    const auto prefer = cublasLtMatmulPreferenceSetAttribute;
    set(prefer, preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, Gemm::kMostWorkspace);
    // When the depth is split, the parts are summed in float, whatever the result's type.
    const uint32_t schemes = shape_.dtype == DType::kFloat32 ? CUBLASLT_REDUCTION_SCHEME_MASK
                                                             : CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
    set(prefer, preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, schemes);
    set(prefer, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(shape_.right));
    set(prefer, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(shape_.left));
    set(prefer, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(shape_.result));
    set(prefer, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(shape_.result));

    // Only the alignment of the bias's address matters here.
    cublasLtMatmulDescOpaque_t operation;
    describe_operation(operation,
                       reinterpret_cast<const void*>(kTensorAlignment));  // NOLINT(performance-no-int-to-ptr)
    std::array<cublasLtMatmulHeuristicResult_t, kSuggestions> suggested = {};
    int found = 0;
    const cublasStatus_t status =
        cublasLtMatmulAlgoGetHeuristic(handle_, &operation, &right_, &left_, &result_, &result_, &preference,
                                       suggestion == 0 ? 1 : kSuggestions, suggested.data(), &found);
    if (status != CUBLAS_STATUS_NOT_SUPPORTED) check(status, "choose a kernel");
    if (suggestion >= found) return false;
    choice_ = suggested[suggestion];
    return true;
  }

  size_t scratch_bytes() const override { return choice_.workspaceSize; }

  bool has_float_result() const override { return shape_.has_float_result; }

  // For rows that are not aligned, the epilogue is a second kernel, which rounds the product before it adds.
  bool rounds_first() const {
    constexpr int64_t kAligned = 8;
    return shape_.dtype != DType::kFloat32 && choice_.workspaceSize > 0 &&
           (shape_.columns % kAligned != 0 || shape_.depth % kAligned != 0);
  }

  void run(CudaStream& stream, const GemmOperands& operands) const override {
    // The description holds the bias's address, so each call has its own.
    cublasLtMatmulDescOpaque_t operation;
    describe_operation(operation, operands.bias);
    const float alpha = 1;
    const float beta = epilogue_.has_residual ? 1 : 0;
    const void* addend = epilogue_.has_residual ? operands.residual : operands.result;
    check(cublasLtMatmul(handle_, &operation, &alpha, operands.right, &right_, operands.left, &left_, &beta,
                         addend, &result_, operands.result, &result_, &choice_.algo, operands.scratch,
                         choice_.workspaceSize, stream.handle()),
          "multiply matrices");
  }

 private:
  void describe_matrix(cublasLtMatrixLayoutOpaque_t& layout, const Matrix& matrix, int64_t rows,
                       int64_t columns, bool is_float = false) const {
    check(cublasLtMatrixLayoutInit(&layout, is_float ? CUDA_R_32F : data_type_of(shape_.dtype), columns, rows,
                                   matrix.row_stride),
          "describe a product");
    if (shape_.batches == 1) return;
    const auto setter = cublasLtMatrixLayoutSetAttribute;
    set(setter, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<int32_t>(shape_.batches));
    set(setter, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrix.batch_stride);
  }

  void describe_operation(cublasLtMatmulDescOpaque_t& operation, const void* bias) const {
    const cublasComputeType_t compute = uses_tf32_ ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
    check(cublasLtMatmulDescInit(&operation, compute, CUDA_R_32F), "describe a product");
    const auto setter = cublasLtMatmulDescSetAttribute;
    if (shape_.is_right_transposed) set(setter, operation, CUBLASLT_MATMUL_DESC_TRANSA, int32_t{CUBLAS_OP_T});
    if (shape_.is_left_transposed) set(setter, operation, CUBLASLT_MATMUL_DESC_TRANSB, int32_t{CUBLAS_OP_T});

    uint32_t ending = epilogue_.has_bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
    if (epilogue_.is_relu())
      ending = epilogue_.has_bias ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_RELU;
    if (epilogue_.activation.kind == Activation::Kind::kGeluTanh) {
      ending = epilogue_.has_bias ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_GELU;
    }
    set(setter, operation, CUBLASLT_MATMUL_DESC_EPILOGUE, ending);
    if (epilogue_.has_bias) set(setter, operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
  }

  uint32_t alignment_of(const Matrix& matrix) const {
    const int64_t step = std::gcd(shape_.offset_step, shape_.batches == 1 ? 0 : matrix.batch_stride);
    return static_cast<uint32_t>(
        std::gcd(step * static_cast<int64_t>(element_size(shape_.dtype)), kTensorAlignment));
  }

  cublasLtHandle_t handle_;
  GemmShape shape_;
  Epilogue epilogue_;
  bool uses_tf32_;
  // The library only reads these, but takes no const pointers.
  mutable cublasLtMatrixLayoutOpaque_t left_ = {};
  mutable cublasLtMatrixLayoutOpaque_t right_ = {};
  mutable cublasLtMatrixLayoutOpaque_t result_ = {};
  cublasLtMatmulHeuristicResult_t choice_ = {};
};

}  // namespace

std::string describe_blas() { return text("cuBLASLt {}", cublasLtGetVersion()); }

cublasLtContext* create_blas() {
  cublasLtHandle_t handle = nullptr;
  check(cublasLtCreate(&handle), "start");
  return handle;
}

std::shared_ptr<const Gemm> Gemm::plan(const Target& target, const GemmShape& shape, Epilogue& epilogue,
                                       int suggestion) {
  const bool adds = epilogue.has_bias || epilogue.has_residual;
  // A residual is always added here: it may cancel most of a product that was rounded without it.
  if (shape.batches == 1 && !epilogue.is_empty() &&
      (epilogue.has_library_activation() || epilogue.has_residual)) {
    Epilogue fused = epilogue;
    Epilogue rest;
    if (!epilogue.has_library_activation()) std::swap(fused.activation, rest.activation);
    auto gemm = std::make_shared<LtGemm>(target, shape, fused);
    if (gemm->choose_algorithm(suggestion) && !(adds && gemm->rounds_first())) {
      epilogue = rest;
      return gemm;
    }
    if (suggestion > 0) return nullptr;
  }
  GemmShape bare = shape;
  bare.has_float_result |= adds && shape.dtype != DType::kFloat32;
  auto gemm = std::make_shared<LtGemm>(target, bare, Epilogue());
  return gemm->choose_algorithm(suggestion) ? gemm : nullptr;
}

}  // namespace doppio::cuda
