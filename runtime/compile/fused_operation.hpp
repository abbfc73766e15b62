// What the passes make of several instructions. Each is a fused kernel without its addresses, which
// come from the operation's inputs and outputs when it is launched.

#pragma once

#include <variant>
#include <vector>

#include "kernels/command_buffer.hpp"
#include "kernels/fused_kernels.hpp"
#include "runtime/ir/op_definition.hpp"

namespace weft::detail {

/// Its inputs are the kernel's sources, and its outputs the kernel's sinks.
struct FusedChain {
  kernels::FusedElementwise kernel;
  std::vector<std::int64_t> offsets;               ///< For each input, the first element read.
  std::vector<std::vector<std::size_t>> reusable;  ///< For each output, inputs it may overwrite.
};

/// Its inputs are the two matrices, and then a bias, or what the product is added to and perhaps a
/// factor.
struct FusedMatmul {
  kernels::Multiply kernel;
  bool has_start = false;
  std::int64_t start_offset = 0;  ///< The product may be added to only a part of its input.
};

/// Lays out the right side of a matrix product, for several products to share.
struct PackedMatrix {
  kernels::Gemm product;
};

/// A convolution and the max pool after it, or one of their gradients.
struct FusedConvPool {
  enum class Part : std::uint8_t {
    forward,      ///< From x, the weight and perhaps a bias, to y and the indices of the maxima.
    input_grad,   ///< From y's gradient, those indices and the weight.
    weight_grad,  ///< From y's gradient, those indices and x.
  };
  Part part;
  kernels::PooledConvolution layer;
};

using FusedOperation = std::variant<FusedChain, FusedMatmul, PackedMatrix, FusedConvPool>;

/// Gives the outputs their memory, and records the kernel.
void launch(const FusedOperation& operation, const Run& run, kernels::CommandBuffer& commands);

}  // namespace weft::detail
