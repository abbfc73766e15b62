#pragma once

// The layout of the ops through which users extend autograd.

#include "runtime/ops/definition.hpp"

namespace weft::detail {

/// The settings of a custom_function.
///
/// Its inputs are the values that it gives as its outputs, then the tensors that get a gradient,
/// then the others that the derivative reads. The derivative takes all these and then the outputs'
/// gradients, and gives one gradient for each tensor that gets one.
struct CustomSettings : Settings {
  /// How often it can be differentiated.
  enum class Order : std::uint8_t {
    none,   ///< It lies too deep in the derivatives of others.
    first,  ///< The derivative reads a captured tensor, whose dependence on the inputs is unknown.
    any,
  };

  std::size_t output_count() const { return static_cast<std::size_t>(integer(0)); }
  Order order() const { return static_cast<Order>(integer(1)); }
  const Program& derivative() const { return program(2); }
};

/// How many of the first inputs of a custom_function or a checkpoint are not among its outputs.
constexpr std::size_t first_passed_input(Op op) {
  return op == Op::checkpoint ? 1 : 0;
}

/// Whether each output of the op is one of its inputs, in order from first_passed_input().
constexpr bool passes_values_on(Op op) {
  return op == Op::custom_function || op == Op::checkpoint;
}

}  // namespace weft::detail
