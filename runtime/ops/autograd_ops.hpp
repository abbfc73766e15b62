#pragma once

// The layout of the ops through which users extend autograd.

#include "runtime/ir/op_definition.hpp"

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

/// Whether the op's outputs are its first inputs, unchanged.
constexpr bool passes_values_on(Op op) {
  return op == Op::custom_function || op == Op::checkpoint;
}

/// Throws unless the derivative of this call of an op can be differentiated again.
void require_second_derivative(Op op, const Attributes& attributes, const Source& source,
                               Caller at = Caller());

}  // namespace weft::detail
