#include <cublas_v2.h>

#include <algorithm>
#include <cstdint>

#include "kernels/cuda/tensor_core.cuh"
#include "kernels/half.hpp"
#include "tests/cuda/stand_in/gpu.hpp"

using namespace weft::test::gpu;

namespace {

using Index = std::int64_t;

bool aligned(const void* data) {
  return reinterpret_cast<std::uintptr_t>(data) % 256 == 0;
}

/// A batch of column-major matrices, each `rows` by `columns` once the operation is applied.
struct Matrices {
  const void* data;
  cublasOperation_t operation;
  Index rows;
  Index columns;
  Index leading;
  Index stride;

  Index offset(Index matrix, Index row, Index column) const {
    return (matrix * stride) +
           (operation == CUBLAS_OP_N ? row + (column * leading) : column + (row * leading));
  }

  bool valid() const {
    return leading >= std::max<Index>(1, operation == CUBLAS_OP_N ? rows : columns);
  }
};

// How a product stores and reads its operands.
template <class T>
struct Exact {
  T value;
  T widened() const { return value; }
};

struct Tf32 {
  float value;
  float widened() const { return weft::kernels::cuda::round_to_tf32(value); }
};

template <class T, class Operand = Exact<T>>
Task product(Matrices a, Matrices b, Matrices c, Index batch, const void* alpha, const void* beta) {
  for (const auto& [side, size] :
       {std::pair{a, sizeof(Operand)}, {b, sizeof(Operand)}, {c, sizeof(T)}}) {
    const Index count = side.offset(batch - 1, side.rows - 1, side.columns - 1) + 1;
    require(on_device(side.data, count * size), "a product's operands are in device memory");
    require(aligned(side.data), "operands are aligned alike, or the bits would differ");
  }
  // The factors are on the host, and are read at the call.
  return [=, alpha = *static_cast<const T*>(alpha), beta = *static_cast<const T*>(beta)] {
    const auto* left = static_cast<const Operand*>(a.data);
    const auto* right = static_cast<const Operand*>(b.data);
    for (Index n = 0; n < batch * c.columns * c.rows; ++n) {
      const Index matrix = n / c.rows / c.columns;
      const Index i = n % c.rows;
      const Index j = n / c.rows % c.columns;
      T sum = 0;
      for (Index k = 0; k < a.columns; ++k) {
        sum += left[a.offset(matrix, i, k)].widened() * right[b.offset(matrix, k, j)].widened();
      }
      T& out = static_cast<T*>(const_cast<void*>(c.data))[c.offset(matrix, i, j)];
      out = beta == 0 ? alpha * sum : (alpha * sum) + (beta * out);
    }
  };
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the names are cuBLAS's.

struct cublasContext {
  cudaStream_t stream = nullptr;
  void* workspace = nullptr;
  std::size_t workspace_bytes = 0;
};

const char* cublasGetStatusString(cublasStatus_t status) {
  return status == CUBLAS_STATUS_EXECUTION_FAILED ? "the function failed to launch on the GPU"
                                                  : "an unsupported value or parameter";
}

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  const auto held = lock();
  synchronize_device();
  *handle = new cublasContext;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  const auto held = lock();
  synchronize_device();
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t streamId) {
  *handle = {streamId};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void* workspace,
                                  std::size_t workspaceSizeInBytes) {
  if (!aligned(workspace)) return CUBLAS_STATUS_INVALID_VALUE;
  *handle = {handle->stream, workspace, workspaceSizeInBytes};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmStridedBatchedEx_64(
    cublasHandle_t handle, cublasOperation_t transa, cublasOperation_t transb, Index m, Index n,
    Index k, const void* alpha, const void* A, cudaDataType Atype, Index lda, long long strideA,
    const void* B, cudaDataType Btype, Index ldb, long long strideB, const void* beta, void* C,
    cudaDataType Ctype, Index ldc, long long strideC, Index batchCount,
    cublasComputeType_t computeType, cublasGemmAlgo_t /*algo*/) {
  const auto held = lock();
  require(on_device(handle->workspace, handle->workspace_bytes), "cuBLAS has a workspace");
  require(std::min({m, n, k, batchCount}) > 0, "no product is empty");
  const Matrices a{A, transa, m, k, lda, strideA};
  const Matrices b{B, transb, k, n, ldb, strideB};
  const Matrices c{C, CUBLAS_OP_N, m, n, ldc, strideC};
  if (!a.valid() || !b.valid() || !c.valid()) return CUBLAS_STATUS_INVALID_VALUE;
  const auto is = [&](cudaDataType operand, cudaDataType result, cublasComputeType_t arithmetic) {
    return Atype == operand && Btype == operand && Ctype == result && computeType == arithmetic;
  };
  decltype(&product<float>) make = nullptr;
  if (is(CUDA_R_32F, CUDA_R_32F, CUBLAS_COMPUTE_32F)) make = product<float>;
  if (is(CUDA_R_64F, CUDA_R_64F, CUBLAS_COMPUTE_64F)) make = product<double>;
  if (has_rounding_tensor_cores()) {
    if (is(CUDA_R_32F, CUDA_R_32F, CUBLAS_COMPUTE_32F_FAST_TF32)) make = product<float, Tf32>;
    if (is(CUDA_R_16BF, CUDA_R_32F, CUBLAS_COMPUTE_32F))
      make = product<float, weft::kernels::Bfloat16>;
  }
  if (make == nullptr) return CUBLAS_STATUS_NOT_SUPPORTED;
  return enqueue(handle->stream, make(a, b, c, batchCount, alpha, beta)) == cudaSuccess
             ? CUBLAS_STATUS_SUCCESS
             : CUBLAS_STATUS_EXECUTION_FAILED;
}

// NOLINTEND(readability-identifier-naming)
