#pragma once

// The inputs and attributes of the ops with which users extend autograd: custom_function and
// checkpoint.

#include "runtime/ir/op_definition.hpp"

namespace weft::detail {

/// The attributes of a custom_function instruction.
///
/// The instruction's inputs are the forward results, which it passes on as its outputs, then the
/// tensors that get a gradient, then the other tensors that the derivative reads. The derivative
/// takes all of these, followed by the outputs' gradients, and returns one gradient for each tensor
/// that gets a gradient.
struct CustomSettings : Settings {
  /// How many times the function can be differentiated.
  enum class Order : std::uint8_t {
    none,  ///< Never: it is nested too deeply in the derivatives of other functions.
    /// Once: the derivative reads a captured tensor, whose dependence on the inputs is unknown.
    first,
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
