#pragma once

// The first step of a backward pass: finds the Functions that the roots reach, and divides them
// into a share for each place. It sends no messages. Hold graph_mutex() throughout.

#include <map>
#include <span>
#include <string_view>
#include <vector>

#include "runtime/autograd/function.hpp"
#include "runtime/tensor/network.hpp"

namespace weft::detail {

/// The Functions and parameters that a backward pass reaches.
struct Walk {
  std::vector<Function*> functions;                ///< In the order they ran.
  std::map<Id, std::shared_ptr<Cell>> parameters;  ///< By serial number.
};

/// Walks the graph from the roots. The result is valid while the roots keep the Functions alive.
Walk walk(std::span<const Tensor> roots);

/// A walk, divided among the places.
struct Division {
  struct Part {
    Place place;
    Share share;
    /// The following lists are in the same order as the lists of `share`.
    std::vector<ValueRef> inputs;  ///< The kept values, then the seeds.
    std::vector<std::shared_ptr<Cell>> parameters;
    std::vector<Function::Output*> activations;  ///< Those that retain their gradients.
    /// The gradients of `parameters` and then of `activations`. For a node, the handles are created
    /// before the pass runs, so that no gradient can leak.
    std::vector<ValueRef> staged;
  };

  std::vector<Part> parts;
  std::vector<Crossing> crossings;
};

/// Throws the Error for a function whose values an earlier pass has dropped.
[[noreturn]] void fail_spent(std::string_view caller, const Function& function, Caller at);

/// Divides a walk among the places. Each starting gradient must be at its root's place. Throws if
/// an earlier pass has freed the saved values of a Function.
Division divide(const Walk& walk, std::span<const Tensor> roots, std::span<const Tensor> gradients,
                Caller at);

}  // namespace weft::detail
