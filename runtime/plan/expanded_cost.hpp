#pragma once

// Estimates the size of a plan's program once it is expanded to run, so that a node can apply its
// limits. A custom function counts with its derivative, and a `grad` with the derivatives of the
// instructions that it differentiates.

#include <cstddef>
#include <functional>

#include "runtime/ir/program.hpp"

namespace weft::detail {

/// How many `grad` instructions one program of a plan may have.
inline constexpr std::size_t max_grads = 64;

/// What one instruction costs by itself, given the program or subprogram that holds it.
using Cost = std::function<double(const Program&, const Instruction&)>;

/// The sum of the costs. It is an estimate if the program has a `grad`, and exact otherwise.
double expanded_cost(const Program& program, const Cost& cost);

/// expanded_cost with a cost of 1 for each instruction.
double expanded_length(const Program& program);

}  // namespace weft::detail
