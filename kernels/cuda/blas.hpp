#pragma once

#include <cstddef>
#include <memory>

#include "kernels/backend.hpp"
#include "kernels/cuda/handles.hpp"

struct cublasContext;

namespace weft::kernels::cuda {

/// cuBLAS on the current device, at full precision.
class Blas {
 public:
  /// cuBLAS picks its algorithm by the alignment of its operands, so every operand must have this
  /// alignment.
  static constexpr std::size_t alignment = 256;

  /// With a workspace of its own, cuBLAS allocates nothing in a graph, and gives the same bits
  /// whatever other streams do.
  Blas(Memory workspace, std::size_t workspace_bytes);

  /// Queues the product without its bias. It is added to `out` if `accumulate`. No length is 0.
  void multiply(const Gemm& gemm, bool accumulate, cudaStream_t stream);

 private:
  Memory workspace_;
  std::size_t workspace_bytes_;
  std::shared_ptr<cublasContext> handle_;
  cudaStream_t stream_ = nullptr;
};

}  // namespace weft::kernels::cuda
