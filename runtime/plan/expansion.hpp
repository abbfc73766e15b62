#pragma once

// How large a plan's program is where it runs, for the limits of a node. A custom function stands
// for its derivative too, and a `grad` for the derivatives of instructions before it.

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

/// The same for the number of instructions.
double expanded_length(const Program& program);

}  // namespace weft::detail
