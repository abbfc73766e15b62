#pragma once

#include <cstddef>
#include <memory>

#include "kernels/backend.hpp"
#include "kernels/cuda/handles.hpp"

struct cublasContext;

namespace weft::kernels::cuda {

/// cuBLAS on the current device.
class Blas {
 public:
  /// With a workspace of its own, cuBLAS allocates nothing in a graph, and gives the same bits
  /// whatever other streams do.
  Blas(Memory workspace, std::size_t workspace_bytes, const cudaDeviceProp& device);

  /// Whether the caller must give multiply() the operands `a` and `b` as bfloat16.
  bool takes_bfloat16(const Gemm& gemm) const { return precision_of(gemm) == Precision::bfloat16; }

  /// Queues the product without its bias. It is added to `out` if `accumulate`. No length is 0,
  /// and each operand is Aligned.
  void multiply(const Gemm& gemm, bool accumulate, cudaStream_t stream);

 private:
  Precision precision_of(const Gemm& gemm) const {
    return can_round_ && gemm.dtype == DType::float32 ? gemm.precision : Precision::float32;
  }

  bool can_round_;  ///< Whether the tensor cores take TF32 and bfloat16.
  Memory workspace_;
  std::size_t workspace_bytes_;
  std::shared_ptr<cublasContext> handle_;
  cudaStream_t stream_ = nullptr;
};

}  // namespace weft::kernels::cuda
