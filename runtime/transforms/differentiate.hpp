#pragma once

// The one autograd: a pure function from instructions to gradient instructions. It serves home, the
// engines on nodes, and plans.

#include <functional>
#include <optional>
#include <span>
#include <vector>
#include <weft/tensor.hpp>

#include "runtime/ir/program.hpp"
#include "runtime/tensor/network.hpp"

namespace weft::detail {

/// Whether a gradient can flow from an op's floating outputs to this input of it.
bool passes_gradient(Op op, std::size_t input);

/// For each value, whether a gradient can flow from it to one that is wanted.
std::vector<bool> carriers(const Program& program, std::span<const Id> wanted);

struct Derivation;

/// Calls an op's derivative. `take` gets the gradient of each input that `is_wanted`, in its shape.
void derive_inputs(Op op, const Derivation& derivation,
                   const std::function<bool(std::size_t)>& is_wanted,
                   const std::function<void(std::size_t, const Tensor&)>& take);

/// A root, and the value that holds its gradient.
struct Seed {
  Id root = 0;
  Id gradient = 0;
};

/// Appends the instructions that compute the gradients of `wanted`, and returns the value of each,
/// or nothing where no path leads. Gradients are summed in a fixed order. Lengths must be fixed.
///
/// The derivative of a `receive` sends, and that of a `send` receives. Both stay where the reverse
/// order of the program puts them, so places that ran forward in one order cannot deadlock.
///
/// The derivatives in a checkpointed block read no value that the block computed, but a copy that
/// is computed when it is first needed. With `create_graph`, an op that has no second derivative is
/// refused.
std::vector<std::optional<Id>> differentiate(Program& program, std::span<const Seed> seeds,
                                             std::span<const Id> wanted, bool create_graph = false);

/// The gradient instructions of a share, alone. The inputs are its kept values and then its seeds,
/// and the outputs the wanted gradients. A value that was not kept is computed again when it is
/// first needed. Throws if the share does not add up.
Program gradient_program(const Share& share);

}  // namespace weft::detail
