#pragma once

#include <cstdint>
#include <memory>

#include "kernels/kernel.hpp"

struct cudnnContext;

namespace weft::kernels::cuda {

struct Queue;

/// cuDNN's convolutions on the current device, if Weft was built with cuDNN.
class Dnn {
 public:
  /// Which of a convolution's three tensors is computed from the two others.
  enum class Result : std::uint8_t { y, x_grad, weight_grad };

  /// Like that of a cuBLAS handle, its creation must not overlap a graph capture.
  Dnn();

  /// Queues the convolution without a bias, or one of its gradients. `x`, `weight` and `y` are the
  /// tensors or their gradients. Returns false, and writes nothing, if cuDNN cannot do it.
  bool convolve(const Queue& queue, const Convolution& conv, Result result, const void* x,
                const void* weight, const void* y);

 private:
  std::shared_ptr<cudnnContext> handle_;
};

}  // namespace weft::kernels::cuda
