#pragma once

// The skeleton of the graph, which the driver's handles hold: for each function its op, place,
// inputs and source line. The values stay where they were computed.

#include <memory>
#include <mutex>
#include <span>
#include <vector>
#include <weft/interceptor.hpp>

#include "runtime/autograd/tracking.hpp"

namespace weft::detail {

class CheckpointedBlock;

/// In place of a kept value: how to compute it again.
struct Recomputable {
  std::shared_ptr<CheckpointedBlock> block;  ///< Null if there is no recipe.
  Id value = 0;                              ///< In the block's program.
};

/// A call of a differentiable op. A move is a `receive` whose input is at another place.
struct Function {
  struct Input {
    Spec spec;
    ValueRef kept;
    /// Where its gradient goes: to one of these, or nowhere.
    std::shared_ptr<Function> producer;
    std::size_t output = 0;
    std::shared_ptr<Cell> parameter;
    Recomputable recomputable;
  };
  struct Output {
    Spec spec;
    ValueRef kept;
    Recomputable recomputable;
    // For Tensor::retain_grad. Guarded by graph_mutex().
    bool retains_gradient = false;
    std::shared_ptr<Cell> gradient;
  };

  Function() = default;
  Function(const Function&) = delete;
  Function& operator=(const Function&) = delete;
  /// Takes its ancestors apart in a loop, since a long chain would overflow the stack.
  ~Function();

  OriginRef origin;
  Attributes attributes;
  Place place;
  Place input_place;
  Id sequence = 0;  ///< Greater than that of any ancestor.
  std::vector<Input> inputs;
  std::vector<Output> outputs;
  Tracking tracking;

  /// A pass has dropped values that its derivative reads. Guarded by graph_mutex(), as are they.
  bool spent = false;

  /// Whether a pass without retain_graph leaves it spent.
  bool keeps_values() const;
};

/// Held to walk functions, which threads may share.
std::mutex& graph_mutex();

/// The function for a call, without its origin and its tracking.
std::shared_ptr<Function> make_function(const Call& call, std::span<const Tensor> outputs);

/// The gradient that Tensor::retain_grad has kept for an activation, if any.
std::optional<Tensor> retained_gradient(const Cell& activation);
/// Forgets that gradient, if there is one.
void clear_retained_gradient(const Cell& activation);

}  // namespace weft::detail
