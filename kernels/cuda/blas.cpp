#include "kernels/cuda/blas.hpp"

#include <cublas_v2.h>

#include <string>
#include <utility>

#include "kernels/dispatch.hpp"

namespace weft::kernels::cuda {
namespace {

void check(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw Error(std::string("cuBLAS failed: ") + cublasGetStatusString(status));
}

cublasOperation_t operation(bool transpose) {
  return transpose ? CUBLAS_OP_T : CUBLAS_OP_N;
}

}  // namespace

Blas::Blas(Memory workspace, std::size_t workspace_bytes, const cudaDeviceProp& device)
    : can_round_(device.major >= 8),
      workspace_(std::move(workspace)),
      workspace_bytes_(workspace_bytes) {
  cublasHandle_t handle = nullptr;
  check(cublasCreate(&handle));
  handle_.reset(handle, cublasDestroy);
}

void Blas::multiply(const Gemm& gemm, bool accumulate, cudaStream_t stream) {
  if (stream != stream_) {
    // In this order, since setting the stream forgets the workspace.
    check(cublasSetStream(handle_.get(), stream));
    check(cublasSetWorkspace(handle_.get(), workspace_.get(), workspace_bytes_));
    stream_ = stream;
  }
  with_floating(gemm.dtype, [&]<class T>() {
    constexpr bool single = std::same_as<T, float>;
    const cudaDataType type = single ? CUDA_R_32F : CUDA_R_64F;
    const cudaDataType operand_type = takes_bfloat16(gemm) ? CUDA_R_16BF : type;
    const cublasComputeType_t arithmetic = precision_of(gemm) == Precision::tf32
                                               ? CUBLAS_COMPUTE_32F_FAST_TF32
                                           : single ? CUBLAS_COMPUTE_32F
                                                    : CUBLAS_COMPUTE_64F;
    const T alpha = 1;
    const T beta = accumulate ? 1 : 0;
    const auto& [dtype, batch, m, n, k, transpose_a, transpose_b, a, b, bias, out, precision] =
        gemm;
    // cuBLAS is column-major, so it sees each matrix transposed, and computes out' = b' a'.
    check(cublasGemmStridedBatchedEx_64(
        handle_.get(), operation(transpose_b), operation(transpose_a), n, m, k, &alpha,  //
        b, operand_type, transpose_b ? k : n, k * n,                                     //
        a, operand_type, transpose_a ? m : k, m * k, &beta,                              //
        out, type, n, m * n, batch, arithmetic, CUBLAS_GEMM_DEFAULT));
  });
}

}  // namespace weft::kernels::cuda
