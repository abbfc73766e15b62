#pragma once

// The first step of a backward pass: what the roots reach, and each place's share of it. It needs
// no message. Hold graph_mutex() throughout.

#include <map>
#include <span>
#include <string_view>
#include <vector>

#include "runtime/autograd/function.hpp"
#include "runtime/tensor/network.hpp"

namespace weft::detail {

struct Walk {
  std::vector<Function*> functions;                ///< In the order they ran.
  std::map<Id, std::shared_ptr<Cell>> parameters;  ///< By serial number.
};

/// The roots keep the functions alive.
Walk walk(std::span<const Tensor> roots);

/// A walk, divided among the places.
struct Division {
  struct Part {
    Place place;
    Share share;
    /// In the order of the share's lists.
    std::vector<ValueRef> inputs;  ///< The kept values, then the seeds.
    std::vector<std::shared_ptr<Cell>> parameters;
    std::vector<Function::Output*> activations;  ///< Those that retain their gradients.
    /// The gradients of both, in that order. On a node they exist from the start, so none can leak.
    std::vector<ValueRef> staged;
  };

  std::vector<Part> parts;
  std::vector<Crossing> crossings;
};

/// Throws the Error for a function whose values an earlier pass has dropped.
[[noreturn]] void fail_spent(std::string_view caller, const Function& function, Caller at);

/// Each gradient is at its root's place. Throws if an earlier pass has spent a function.
Division divide(const Walk& walk, std::span<const Tensor> roots, std::span<const Tensor> gradients,
                Caller at);

}  // namespace weft::detail
