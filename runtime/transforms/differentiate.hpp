#pragma once

// Reverse-mode differentiation, as a pure function from instructions to gradient instructions.
// Backward at home, the autograd engines on nodes and plans all use it.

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

/// For each value, whether a gradient can flow from it to a value in `wanted`.
std::vector<bool> values_needing_gradient(const Program& program, std::span<const Id> wanted);

struct Derivation;

/// Calls an op's derivative. `take` receives the gradient of each input for which `is_wanted` is
/// true, summed to that input's shape.
void derive_inputs(Op op, const Derivation& derivation,
                   const std::function<bool(std::size_t)>& is_wanted,
                   const std::function<void(std::size_t, const Tensor&)>& take);

/// A root, and the value that holds its starting gradient.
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
/// The derivatives in a checkpointed block do not read the block's forward values. They read copies
/// that are recomputed when first needed. With `create_graph`, an op that has no second derivative
/// is refused.
std::vector<std::optional<Id>> differentiate(Program& program, std::span<const Seed> seeds,
                                             std::span<const Id> wanted, bool create_graph = false);

/// Builds a program of only the gradient instructions of a share. Its inputs are the share's `kept`
/// values and then its `seeds`, and its outputs are the `wanted` gradients. A forward value that
/// was not kept is recomputed when first needed. Throws if the share is inconsistent.
Program gradient_program(const Share& share);

}  // namespace weft::detail
