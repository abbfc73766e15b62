// The operations into which the passes fuse several instructions. Each holds a fused kernel without
// its addresses, which are taken from the operation's inputs and outputs at launch.

#pragma once

#include <variant>
#include <vector>

#include "kernels/command_buffer.hpp"
#include "kernels/fused_kernels.hpp"
#include "runtime/ir/op_definition.hpp"

namespace weft::detail {

/// A chain of element-wise ops. Its inputs are the kernel's sources, and its outputs the kernel's
/// sinks.
struct FusedChain {
  kernels::FusedElementwise kernel;
  std::vector<std::int64_t> offsets;               ///< For each input, the first element read.
  std::vector<std::vector<std::size_t>> reusable;  ///< For each output, inputs it may overwrite.
};

/// A matrix product. Its inputs are the two matrices, and then either an optional bias or, if
/// `has_addend`, the tensor that the product is added to and an optional scalar factor.
struct FusedMatmul {
  kernels::Multiply kernel;
  bool has_addend = false;
  /// In elements. The product may be added to just a slice of the third input.
  std::int64_t start_offset = 0;
};

/// Repacks the right operand of a matrix product into the kernel's layout, for several products to
/// share.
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
