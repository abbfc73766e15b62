#pragma once

// The GPU's kernels. Each `run` only queues work.

#include <cstddef>
#include <cstdint>
#include <span>

#include "kernels/cuda/blas.hpp"
#include "kernels/cuda/dnn.hpp"
#include "kernels/cuda/memory.hpp"
#include "kernels/kernel.hpp"

namespace weft::kernels::cuda {

using Index = std::int64_t;

/// The first index out of range that a kernel has met since the last wait.
struct Fault {
  int raised;
  Index index;
  Index length;
};

/// The stream on which kernels are queued, and the resources that they may use.
struct Queue {
  cudaStream_t stream;
  Heap& heap;
  Arena* arena;  ///< Null unless work is being recorded.
  Blas& blas;
  Dnn& dnn;
  Fault* fault;  ///< In device memory.

  Memory allocate(std::size_t bytes) const {
    return arena != nullptr ? arena->allocate(bytes, heap) : heap.allocate(bytes);
  }

  /// Allocates scratch memory, which may be freed as soon as the kernels that use it are queued.
  template <class T>
  std::shared_ptr<T> scratch(Index count) const {
    return std::reinterpret_pointer_cast<T>(allocate(count * sizeof(T)));
  }
};

// elementwise.cu
void run(const Fill& kernel, const Queue& queue);
void run(const Iota& kernel, const Queue& queue);
void run(const Uniform& kernel, const Queue& queue);
void run(const Cast& kernel, const Queue& queue);
void run(const Copy& kernel, const Queue& queue);
void run(const Unary& kernel, const Queue& queue);
void run(const Binary& kernel, const Queue& queue);
void run(const Where& kernel, const Queue& queue);

// chains.cu
void run(std::span<const FusedElementwise> chains, const Queue& queue);

// reduce.cu
void run(const Reduce& kernel, const Queue& queue);
void run(const LogSoftmax& kernel, const Queue& queue);

// indexing.cu
void run(const Gather& kernel, const Queue& queue);
void run(const Scatter& kernel, const Queue& queue);
void run(const Argsort& kernel, const Queue& queue);

// secret_normal.cu
void run(const SecretNormal& kernel, const Queue& queue);

// attention.cu
void run(const Attention& kernel, const Queue& queue);
void run(const AttentionGrad& kernel, const Queue& queue);

// normalize.cu
void run(const Normalize& kernel, const Queue& queue);
void run(const NormalizeGrad& kernel, const Queue& queue);

// linear.cu
void run(const Gemm& kernel, const Queue& queue);
void run(const Conv2d& kernel, const Queue& queue);
void run(const Conv2dInputGrad& kernel, const Queue& queue);
void run(const Conv2dWeightGrad& kernel, const Queue& queue);
void run(const MaxPool2d& kernel, const Queue& queue);
void run(const MaxPool2dGrad& kernel, const Queue& queue);

}  // namespace weft::kernels::cuda
